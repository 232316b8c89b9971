//! `selvedge sign`: makes a signed URL, without a control plane.

use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use clap::Args;
use selvedge_model::signature;
use selvedge_model::values::Secret;
use url::{Position, Url};

use crate::diagnostic::{TextFile, say};

#[derive(Args)]
pub struct SignArguments {
    pub url: Url,
    /// One of the rule's key files
    #[arg(long, value_name = "FILE")]
    pub key: PathBuf,
    /// Sign all paths below this folder, as for a stream's playlists and segments [default with no value: the URL's folder]
    #[arg(long, value_name = "PATH", num_args = 0..=1, default_missing_value = ".")]
    pub prefix: Option<String>,
    /// How long the URL works
    #[arg(long, value_name = "SECONDS", default_value_t = 3600)]
    pub ttl: u32,
}

pub fn run(SignArguments { url, key, prefix, ttl }: &SignArguments) -> Result<()> {
    let secret = Secret(TextFile::read(key)?.text.trim().to_owned());
    let host = url.host_str().context("give a whole URL, like https://www.example.com/file")?.trim_end_matches('.');
    let expires = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs() + u64::from(*ttl);
    let mut target = url[Position::BeforePath..Position::AfterQuery].to_owned();
    if let Some(folder) =
        prefix.as_ref().map(|prefix| url.join(&format!("{}/", prefix.trim_end_matches('/')))).transpose()?
    {
        anyhow::ensure!(url.path().starts_with(folder.path()), "the URL is not below {}", folder.path());
        target.insert_str(0, &signature::sign_prefix(&secret, host, folder.path(), expires));
    } else {
        target = signature::sign(&secret, host, &target, expires);
    }
    say(format!("{}{target}{}", &url[..Position::BeforePath], &url[Position::AfterQuery..]));
    Ok(())
}
