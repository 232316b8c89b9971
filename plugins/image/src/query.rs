//! What a query asks for, and the one way of writing that.

use crate::encode::Format;
use crate::settings::{Settings, Steps};

const NAMES: [&str; 5] = ["w", "h", "fit", "q", "format"];

#[derive(Default, PartialEq)]
pub struct Wishes {
    pub width: Option<u32>,
    pub height: Option<u32>,
    /// Only with both a width and a height.
    pub covers: bool,
    pub quality: Option<u32>,
    pub format: Option<Format>,
}

fn step(name: &str, text: &str, most: u32, steps: &Steps) -> Result<u32, String> {
    let number = text.parse().ok().filter(|number| (1..=most).contains(number));
    Ok(steps.snap(number.ok_or_else(|| format!("`{name}` must be a number from 1 to {most}"))?))
}

impl Wishes {
    /// An error is meant for the visitor.
    pub fn parse(query: &str, settings: &Settings) -> Result<Self, String> {
        let (mut wishes, mut seen) = (Self::default(), Vec::new());
        for (name, value) in form_urlencoded::parse(query.as_bytes()).filter(|(name, _)| NAMES.contains(&&**name)) {
            match (&*name, &*value) {
                _ if seen.contains(&name) => return Err(format!("`{name}` is given twice")),
                ("w", text) => wishes.width = Some(step("w", text, 100_000, &settings.widths)?),
                ("h", text) => wishes.height = Some(step("h", text, 100_000, &settings.heights)?),
                ("q", text) => wishes.quality = Some(step("q", text, 100, &settings.qualities)?),
                ("fit", "contain" | "cover") => wishes.covers = value == "cover",
                ("fit", _) => return Err("`fit` must be contain or cover".into()),
                (_, "auto") => {}
                (_, text) => {
                    wishes.format = Some(Format::named(text).ok_or("`format` must be auto, jpeg, png or webp")?)
                }
            }
            seen.push(name);
        }
        wishes.covers &= wishes.width.is_some() && wishes.height.is_some();
        wishes.quality = wishes.quality.filter(|_| wishes.format != Some(Format::Png));
        Ok(wishes)
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    fn parameters(&self) -> impl Iterator<Item = String> {
        let all = [
            self.width.map(|width| format!("w={width}")),
            self.height.map(|height| format!("h={height}")),
            self.covers.then(|| "fit=cover".to_owned()),
            self.quality.map(|quality| format!("q={quality}")),
            self.format.map(|format| format!("format={}", format.name())),
        ];
        all.into_iter().flatten()
    }
}

/// Unknown parameters are dropped, since each would have the original fetched and converted once more.
pub fn canonical(target: &str, settings: &Settings) -> Result<String, String> {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let is_kept = |pair: &&str| {
        form_urlencoded::parse(pair.as_bytes()).next().is_some_and(|(name, _)| {
            !NAMES.contains(&&*name) && settings.keep.iter().any(|kept| kept == "*" || *kept == name)
        })
    };
    let kept = query.split('&').filter(is_kept).map(str::to_owned);
    let parameters: Vec<_> = kept.chain(Wishes::parse(query, settings)?.parameters()).collect();
    Ok(if parameters.is_empty() { path.to_owned() } else { format!("{path}?{}", parameters.join("&")) })
}
