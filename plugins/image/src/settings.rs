//! The bounds that the site file puts on originals and variants.

use selvedge_sdk::{Result, only_settings, setting};

const SIZES: [u32; 12] = [32, 64, 128, 256, 384, 512, 640, 768, 1024, 1280, 1920, 2560];
const MAX_SIDE: u32 = 8192;

pub struct Settings {
    pub widths: Steps,
    pub heights: Steps,
    pub qualities: Steps,
    pub quality: u32,
    pub save_data_quality: u32,
    pub max_pixels: u64,
    pub max_bytes: usize,
    /// The other query parameters that stay.
    pub keep: Vec<String>,
}

/// In rising order, and never empty.
pub struct Steps(Vec<u32>);

impl Steps {
    fn read(key: &str, default: &[u32], most: u32) -> Result<Self> {
        let mut steps: Vec<u32> = setting(key)?.unwrap_or_else(|| default.to_vec());
        if steps.is_empty() || !steps.iter().all(|step| (1..=most).contains(step)) {
            return Err(format!("the setting `{key}` must list numbers from 1 to {most}").into());
        }
        steps.sort_unstable();
        Ok(Self(steps))
    }

    pub fn largest(&self) -> u32 {
        self.0[self.0.len() - 1]
    }

    /// Upwards, so that a browser never has to stretch what it gets.
    pub fn snap(&self, wanted: u32) -> u32 {
        self.0.iter().copied().find(|&step| step >= wanted).unwrap_or(self.largest())
    }
}

fn bounded(key: &str, default: u32, most: u32) -> Result<u32> {
    let value = Some(setting(key)?.unwrap_or(default)).filter(|value| (1..=most).contains(value));
    Ok(value.ok_or_else(|| format!("the setting `{key}` must be from 1 to {most}"))?)
}

impl Settings {
    pub fn read() -> Result<Self> {
        only_settings(&[
            "widths",
            "heights",
            "qualities",
            "quality",
            "save_data_quality",
            "keep",
            "max_pixels",
            "max_input_kb",
        ])?;
        let widths = Steps::read("widths", &SIZES, MAX_SIDE)?;
        Ok(Self {
            heights: Steps::read("heights", &widths.0, MAX_SIDE)?,
            widths,
            qualities: Steps::read("qualities", &[50, 65, 80, 90], 100)?,
            quality: bounded("quality", 80, 100)?,
            save_data_quality: bounded("save_data_quality", 50, 100)?,
            max_pixels: bounded("max_pixels", 25_000_000, 100_000_000)?.into(),
            max_bytes: (bounded("max_input_kb", 20 << 10, 256 << 10)? as usize) << 10,
            keep: setting("keep")?.unwrap_or_default(),
        })
    }
}
