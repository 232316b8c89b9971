//! The control planes that `selvedge login` has saved.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use selvedge_link::storage;
use selvedge_model::api::Whoami;
use selvedge_model::{Name, toml_file};
use serde::{Deserialize, Serialize};

use crate::arguments::Globals;
use crate::client::{Api, Output};
use crate::credentials::{Authority, Credentials, base_url};
use crate::diagnostic::TextFile;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Contexts {
    pub current: Option<Name>,
    contexts: BTreeMap<Name, Credentials>,
}

#[derive(Args)]
pub struct LoginArguments {
    /// The API, such as https://api.example.com:8090
    url: String,
    /// The fleet's ca.pem, if the API has no public certificate
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// What to call the context
    #[arg(long, default_value = "default")]
    name: Name,
}

#[derive(Subcommand)]
pub enum ContextCommand {
    /// Show the saved contexts
    List,
    /// Make one the current context
    Use { name: Name },
    /// Forget one; its token stays valid
    Remove { name: Name },
}

fn folder() -> Result<PathBuf> {
    let stated = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Ok(stated
        .or_else(|| Some(std::env::home_dir()?.join(".config")))
        .context("there is no home folder for saved contexts")?
        .join("selvedge"))
}

impl Contexts {
    const FILE: &str = "contexts.toml";

    pub fn read() -> Result<Self> {
        let Some(path) = folder().ok().map(|folder| folder.join(Self::FILE)).filter(|path| path.exists()) else {
            return Ok(Self::default());
        };
        let file = TextFile::read(&path)?;
        // The line at fault may hold a token, so it is not shown.
        toml_file::parse(&file.text).map_err(|error| anyhow::anyhow!("{}: {error}", file.place_of(&error)))
    }

    fn write(&self) -> Result<()> {
        storage::create_dir(&folder()?)?;
        storage::write(&folder()?.join(Self::FILE), toml::to_string(self)?)
    }

    pub fn get(&self, name: &Name) -> Result<&Credentials> {
        self.contexts
            .get(name)
            .with_context(|| format!("no context is named {name}: `selvedge login URL --name {name}` makes it"))
    }
}

fn ask_for_token() -> Result<String> {
    if !std::io::stdin().is_terminal() {
        return Ok(std::io::stdin().lines().next().transpose()?.unwrap_or_default());
    }
    let terminal = console::Term::stderr();
    terminal.write_str("Token: ")?;
    Ok(terminal.read_secure_line()?)
}

pub async fn login(LoginArguments { url, ca, name }: LoginArguments, globals: &Globals) -> Result<()> {
    let url = base_url(&if url.contains("://") { url } else { format!("https://{url}") }, "the URL")?;
    let (mut saved, ca) =
        (Contexts::read()?, ca.map(|path| TextFile::read(&path)).transpose()?.map(|file| Authority::Pem(file.text)));
    let token = ask_for_token()?.trim_start_matches('\u{feff}').trim().to_owned();
    ensure!(!token.is_empty(), "type the token, or pipe it in");
    let mut credentials = Credentials { url, fallback_urls: Vec::new(), token, ca };
    let me: Whoami = Api::new(credentials.clone(), None)?.get("whoami").await?;
    // Only the fleet's own authority vouches for control nodes by their addresses.
    let others =
        me.controls.iter().filter(|url| credentials.ca.is_some() && me.controls.len() > 1 && **url != credentials.url);
    credentials.fallback_urls = others.cloned().collect();
    saved.contexts.insert(name.clone(), credentials);
    saved.current = Some(name.clone());
    saved.write()?;
    Output::from(globals).line(
        &me,
        format!("Logged in to tenant {} as {}. The current context is {name}.", me.token.tenant, me.token.rights.role),
    )
}

pub fn run(command: ContextCommand, globals: &Globals) -> Result<()> {
    #[derive(Serialize)]
    struct Listed<'a> {
        name: &'a Name,
        url: &'a str,
        is_current: bool,
    }
    let mut saved = Contexts::read()?;
    if let ContextCommand::Use { name } | ContextCommand::Remove { name } = &command {
        saved.get(name)?;
        if let ContextCommand::Use { .. } = command {
            saved.current = Some(name.clone());
        } else {
            saved.contexts.remove(name);
            saved.current.take_if(|current| current == name);
        }
        saved.write()?;
    }
    let listed = saved.contexts.iter().map(|(name, it)| Listed {
        name,
        url: &it.url,
        is_current: saved.current.as_ref() == Some(name),
    });
    let row = |it: &Listed| [it.name.to_string(), it.url.to_owned(), if it.is_current { "yes" } else { "" }.to_owned()];
    Output::from(globals).table(&listed.collect::<Vec<_>>(), ["CONTEXT", "URL", "CURRENT"], row)
}
