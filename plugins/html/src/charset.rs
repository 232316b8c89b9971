//! A page's charset, found as browsers find it: by its byte order mark, its header or an early `<meta>`.

use encoding_rs::{Encoding, WINDOWS_1252};
use lol_html::{AsciiCompatibleEncoding, HtmlRewriter, Settings, element};

pub const PRESCAN_BYTES: u64 = 1024;

pub struct Charset {
    encoding: AsciiCompatibleEncoding,
    source: Source,
}

#[derive(PartialEq)]
enum Source {
    Stated,
    Meta,
    Guessed,
}

fn in_content_type(line: &str) -> Option<&'static Encoding> {
    let parameters = line.split(';').filter_map(|parameter| parameter.split_once('='));
    let mut labels = parameters.filter(|(name, _)| name.trim().eq_ignore_ascii_case("charset"));
    Encoding::for_label(labels.next()?.1.trim().trim_matches(['"', '\'']).as_bytes())
}

fn in_meta(start: &[u8]) -> Option<&'static Encoding> {
    let mut found = None;
    let settings = Settings::new().append_element_content_handler(element!("meta", |meta| {
        let is_type = meta.get_attribute("http-equiv").is_some_and(|name| name.eq_ignore_ascii_case("content-type"));
        let named = meta.get_attribute("charset").and_then(|label| Encoding::for_label(label.as_bytes()));
        found = found.or(named).or_else(|| in_content_type(&meta.get_attribute("content").filter(|_| is_type)?));
        Ok(())
    }));
    HtmlRewriter::new(settings, |_: &[u8]| {}).write(start).ok()?;
    // A `<meta>` that could be read as ASCII is wrong to say UTF-16, and browsers take it for UTF-8.
    found.map(Encoding::output_encoding)
}

impl Charset {
    /// `None` for one that cannot be rewritten, such as UTF-16.
    pub fn find(content_type: &str, start: &[u8]) -> Option<Self> {
        let stated = Encoding::for_bom(start).map(|(encoding, _)| encoding).or_else(|| in_content_type(content_type));
        let (encoding, source) = (stated.map(|encoding| (encoding, Source::Stated)))
            .or_else(|| Some((in_meta(start)?, Source::Meta)))
            // It is what most browsers assume, and every byte survives it.
            .unwrap_or((WINDOWS_1252, Source::Guessed));
        Some(Self { encoding: AsciiCompatibleEncoding::new(encoding)?, source })
    }

    pub fn name_from_meta(&self) -> Option<&'static str> {
        (self.source == Source::Meta).then(|| <&Encoding>::from(self.encoding).name())
    }

    pub fn attach<'h, 's>(&self, settings: Settings<'h, 's>) -> Settings<'h, 's> {
        settings.with_encoding(self.encoding).with_adjust_charset_on_meta_tag(self.source == Source::Guessed)
    }
}
