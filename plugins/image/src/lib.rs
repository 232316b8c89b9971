//! Resizes and transcodes images. A filter brings each query to one of a bounded set before the cache, and a transform
//! makes that variant from the cached original.

mod decode;
mod encode;
mod query;
mod resize;
mod settings;
mod webp;

use std::io::Read;

use selvedge_sdk::http::{Method, StatusCode, Uri};
use selvedge_sdk::{Answer, Pipe, Request, Response, Result, answer, count, log, profile, request_filter, transform};

use crate::decode::Original;
use crate::encode::{Encoding, Format};
use crate::query::Wishes;
use crate::resize::Geometry;
use crate::settings::Settings;

request_filter!(on_request);
transform!(convert);

fn on_request(request: &mut Request) -> Result<Option<Answer>> {
    if !matches!(request.method(), Method::GET | Method::HEAD) {
        return Ok(None);
    }
    let (settings, target) = (Settings::read()?, request.target());
    match query::canonical(&target, &settings) {
        Ok(canonical) => request.set_target(&canonical)?,
        Err(why) => return Ok(Some(answer(StatusCode::BAD_REQUEST, format!("{why}.\n")))),
    }
    Ok(None)
}

fn may_convert(response: &Response) -> bool {
    let headers = response.headers();
    let members = |name| {
        let lines = headers.get_all(name).iter().filter_map(|line| line.to_str().ok());
        lines.flat_map(|line| line.split([',', ';'])).map(|member| member.trim().to_ascii_lowercase())
    };
    let is_known = |kind: String| ["image/jpeg", "image/png", "image/webp", "image/gif"].contains(&kind.as_str());
    response.status() == StatusCode::OK
        && members("content-type").next().is_some_and(is_known)
        && !members("cache-control").any(|directive| directive == "no-transform")
}

fn convert(url: &Uri, response: &mut Response, body: &mut Pipe) -> Result<()> {
    if !may_convert(response) {
        body.pass();
        return Ok(());
    }
    let settings = Settings::read()?;
    // Subrequests have not been through the filter.
    let wishes = Wishes::parse(url.query().unwrap_or_default(), &settings)?;
    let visitor = Visitor {
        takes_webp: profile("formats").is_some_and(|formats| formats.split(',').any(|it| it == "image/webp")),
        saves_data: profile("save-data").is_some(),
    };
    let mut input = Vec::new();
    if !wishes.is_empty() || visitor.takes_webp || visitor.saves_data {
        body.take(settings.max_bytes as u64 + 1).read_to_end(&mut input)?;
        match variant(&input, &wishes, &visitor, &settings) {
            Ok(Some(variant)) => return variant.send(response, body),
            Ok(None) => {}
            Err(why) => {
                log::warning(format_args!("cannot convert {}: {why}", url.path()));
                count("image.refused", 1);
                // Whoever asked for nothing but the original still gets it.
                if !wishes.is_empty() {
                    return refuse(response, body);
                }
            }
        }
    }
    body.send(input);
    body.pass();
    Ok(())
}

fn refuse(response: &mut Response, body: &mut Pipe) -> Result<()> {
    response.set_status(StatusCode::UNPROCESSABLE_ENTITY)?;
    response.set_header("content-type", "text/plain; charset=utf-8")?;
    // Long enough that it is not decoded for every request, and short enough that browsers see a repair.
    response.set_header("cache-control", "max-age=60")?;
    ["cdn-cache-control", "expires", "content-disposition"].iter().try_for_each(|name| response.remove_header(name))?;
    body.send("This image is damaged or too large to convert.\n");
    Ok(())
}

struct Visitor {
    takes_webp: bool,
    saves_data: bool,
}

struct Variant {
    bytes: Vec<u8>,
    format: Format,
    size: (u32, u32),
}

impl Variant {
    fn send(self, response: &mut Response, body: &mut Pipe) -> Result<()> {
        response.set_header("content-type", self.format.media_type())?;
        response.set_header("x-image-size", format!("{}x{}", self.size.0, self.size.1))?;
        count("image.converted", 1);
        body.send(self.bytes);
        Ok(())
    }
}

/// `None` if the original is the better answer.
fn variant(input: &[u8], wishes: &Wishes, visitor: &Visitor, settings: &Settings) -> Result<Option<Variant>> {
    let Some(original) = Original::open(input, settings)? else { return Ok(None) };
    let geometry = Geometry::new(original.upright_size(), wishes, settings);
    let is_resized = geometry.size != original.upright_size();
    if is_resized && wishes.is_empty() {
        // It is beyond the largest variant, and nobody has asked for a smaller one.
        return Ok(None);
    }
    let own = original.format.unwrap_or(Format::Png);
    let may_stand = !is_resized && wishes.format.is_none_or(|format| Some(format) == original.format);
    let mut formats = vec![wishes.format.unwrap_or(own)];
    if wishes.format.is_none() && visitor.takes_webp && own != Format::WebP && !original.has_grey_profile() {
        formats.push(Format::WebP);
    }
    // The original stands for its own format, unless it is asked for at some other quality.
    if may_stand && wishes.quality.is_none() && !visitor.saves_data {
        formats.remove(0);
    }
    if formats.is_empty() {
        return Ok(None);
    }
    let quality = wishes.quality.unwrap_or(settings.quality);
    let encoding = Encoding {
        quality: if visitor.saves_data { quality.min(settings.save_data_quality) } else { quality },
        is_lossy: original.is_lossy || wishes.quality.is_some(),
    };

    let picture = resize::apply(original.decode()?, &geometry)?;
    let encode = |format| Ok(Variant { bytes: encoding.write(&picture, format)?, format, size: geometry.size });
    let variants = formats.into_iter().map(encode).collect::<Result<Vec<_>>>()?;
    let smallest = variants.into_iter().min_by_key(|variant| variant.bytes.len());
    Ok(smallest.filter(|variant| !may_stand || variant.bytes.len() < input.len()))
}
