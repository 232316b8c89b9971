//! The commands that talk to a control plane.

mod access;
mod activity;
mod api;
mod backup;
mod certificates;
mod datasets;
mod fleet;
mod logs;
mod objects;
mod output;
mod patch;
mod releases;
mod reports;
mod site_file;
mod sites;
mod sync;
mod tables;
mod warm;
mod zones;

use anyhow::Result;

pub use self::api::Api;
pub use self::output::{Output, count};
pub use self::site_file::SiteFile;
use crate::arguments::{ClientCommand, Globals};
use crate::credentials::Credentials;

pub struct Client {
    api: Api,
    out: Output,
}

impl Client {
    pub fn new(globals: &Globals) -> Result<Self> {
        let api = Api::new(Credentials::find(globals.context.as_ref())?, globals.tenant.clone())?;
        Ok(Self { api, out: globals.into() })
    }
}

pub async fn run(command: ClientCommand, globals: &Globals) -> Result<()> {
    let client = || Client::new(globals);
    match command {
        ClientCommand::Status => client()?.status().await,
        ClientCommand::Deploy(arguments) => {
            let site = SiteFile::read(&arguments.file)?;
            client()?.deploy(&site, arguments).await
        }
        ClientCommand::Diff(arguments) => client()?.diff(arguments).await,
        ClientCommand::History { site, limit } => client()?.history(&site, limit).await,
        ClientCommand::Rollback(arguments) => client()?.roll_back(arguments).await,
        ClientCommand::Preview(command) => client()?.preview(command).await,
        ClientCommand::Canary(command) => client()?.canary(command).await,
        ClientCommand::Purge(arguments) => client()?.purge(arguments).await,
        ClientCommand::Explain(arguments) => client()?.explain(arguments).await,
        ClientCommand::Logs(arguments) => client()?.logs(arguments).await,
        ClientCommand::Report(arguments) => client()?.report(arguments).await,
        ClientCommand::Usage(arguments) => client()?.usage(arguments).await,
        ClientCommand::Alert(command) => client()?.alert(command).await,
        ClientCommand::Portal => client()?.portal().await,
        ClientCommand::Warm(arguments) => client()?.warm(arguments).await,
        ClientCommand::Site(command) => client()?.site(command).await,
        ClientCommand::Certificate(command) => client()?.certificate(command).await,
        ClientCommand::Acme(command) => client()?.acme(command).await,
        ClientCommand::Sync(arguments) => client()?.sync(arguments).await,
        ClientCommand::Bucket(command) => client()?.bucket(command).await,
        ClientCommand::Object(command) => client()?.object(command).await,
        ClientCommand::Snapshot(command) => client()?.snapshot(command).await,
        ClientCommand::Table(command) => client()?.table(command).await,
        ClientCommand::Row(command) => client()?.row(command).await,
        ClientCommand::Index(command) => client()?.index(command).await,
        ClientCommand::Search(arguments) => client()?.search(arguments).await,
        ClientCommand::Zone(command) => client()?.zone(command).await,
        ClientCommand::Record(command) => client()?.record(command).await,
        ClientCommand::Dns(command) => client()?.dns(command).await,
        ClientCommand::Whoami => client()?.whoami().await,
        ClientCommand::Tenant(command) => client()?.tenant(command).await,
        ClientCommand::Domain(command) => client()?.domain(command).await,
        ClientCommand::User(command) => client()?.user(command).await,
        ClientCommand::Token(command) => client()?.token(command).await,
        ClientCommand::Audit { limit } => client()?.audit(limit).await,
        ClientCommand::Node(command) => client()?.node(command).await,
        ClientCommand::Settings(command) => client()?.settings(command).await,
        ClientCommand::Backup { file } => client()?.back_up(&file).await,
    }
}
