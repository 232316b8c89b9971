//! Zones, their records and keys, and what DNS answers.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use http::Method;
use selvedge_model::Host;
use selvedge_model::api::{
    DnsExplanation, DnsQuestion, DnsRecord, RecordChange, RecordPattern, ZoneChanged, ZoneRequest, ZoneStatus,
};
use selvedge_model::dns::{TransferKey, ZoneSettings};
use selvedge_model::values::Secret;

use super::Client;
use super::api::{Call, Refused, query};
use super::output::{count, list, progress, text, time};
use super::patch::{patch, say_settings};
use crate::arguments::{DnsCommand, KeyCommand, RecordArguments, RecordCommand, Strictness, ZoneCommand};
use crate::diagnostic::{TextFile, read_at_most, say};

/// BIND's `key "NAME" { algorithm A; secret "S"; };`, or `A:NAME:S` as `dig` takes it.
fn transfer_key(path: &Path) -> Result<TransferKey> {
    let file = TextFile::read(path)?.text;
    let lines = file.split(['\r', '\n']).filter(|line| !["#", "//"].iter().any(|it| line.trim_start().starts_with(it)));
    let words: Vec<_> = lines
        .flat_map(|line| line.split([' ', '\t', '"', ';', '{', '}', ':']))
        .filter(|word| !word.is_empty())
        .collect();
    let (["key", name, "algorithm", algorithm, "secret", secret]
    | ["key", name, "secret", secret, "algorithm", algorithm]
    | [algorithm, name, secret]) = words[..]
    else {
        bail!("{} should hold what tsig-keygen writes, or one line of ALGORITHM:NAME:SECRET", path.display());
    };
    Ok(TransferKey {
        name: name.parse()?,
        algorithm: algorithm.to_ascii_lowercase(),
        secret: Secret(secret.to_owned()),
    })
}

fn say_keys(zone: &ZoneStatus) {
    for key in &zone.keys {
        say(format!("; Key {}. The parent may have this from {} on.\n{}", key.tag, time(key.ready), key.ds));
    }
}

impl Client {
    async fn zone_changed(&self, call: Call<'_>, done: &str) -> Result<ZoneStatus> {
        let changed: ZoneChanged = call.send().await?;
        let ZoneStatus { name, serial, records, .. } = &changed.zone;
        let content = text(serial.map(|serial| format!(" (serial {serial}, {})", count(*records, "record"))));
        self.out.conclude(&changed, &format!("{done} {name}{content}"), &changed.receipt, Strictness::default())?;
        Ok(changed.zone)
    }

    pub(super) async fn zone(&self, command: ZoneCommand) -> Result<()> {
        let call = |method, zone: &Host, rest: &str| self.api.call(method, format_args!("zones/{zone}{rest}"));
        let (call, done, fetches) = match command {
            ZoneCommand::List => {
                let row = |it: &ZoneStatus| {
                    let (kind, signed) = (
                        if it.settings.primaries.is_empty() { "primary" } else { "secondary" },
                        if it.keys.is_empty() { "" } else { ", signed" },
                    );
                    [
                        it.name.to_string(),
                        format!("{kind}{signed}"),
                        text(it.serial),
                        it.records.to_string(),
                        text(it.problem.as_ref()),
                    ]
                };
                return self.out.table(
                    &self.api.list("zones", usize::MAX).await?,
                    ["ZONE", "KIND", "SERIAL", "RECORDS", "PROBLEM"],
                    row,
                );
            }
            ZoneCommand::Show { zone } => return self.show_zone(&call(Method::GET, &zone, "").send().await?),
            ZoneCommand::Import { zone, file } => return self.import(&zone, &file).await,
            ZoneCommand::Export { zone } => {
                let file = call(Method::GET, &zone, "/file").run(async |response| response.text().await).await?;
                // It is all ASCII, with tabs.
                return self.out.show(&file, || _ = std::io::stdout().write_all(file.as_bytes()));
            }
            ZoneCommand::Key(command) => return self.zone_key(command).await,
            ZoneCommand::Delete { zone } => {
                return self.out.receipt(&format!("Deleted {zone}"), &call(Method::DELETE, &zone, "").send().await?);
            }
            ZoneCommand::Create { zone, primary, key } => {
                let settings = ZoneSettings { primaries: primary, ..ZoneSettings::default() };
                (
                    call(Method::PUT, &zone, "")
                        .json(&ZoneRequest { settings, transfer_key: key.as_deref().map(transfer_key).transpose()? })?,
                    "Created",
                    true,
                )
            }
            ZoneCommand::Refresh { zone } => (call(Method::POST, &zone, "/refreshes"), "Asked for", true),
            ZoneCommand::Set { zone, settings } => {
                (call(Method::PATCH, &zone, "").json(&patch(&settings)?)?, "Changed", false)
            }
            ZoneCommand::TransferKey { zone, file: Some(file) } => {
                (call(Method::PUT, &zone, "/transfer-key").json(&transfer_key(&file)?)?, "Changed", false)
            }
            ZoneCommand::TransferKey { zone, file: None } => {
                (call(Method::DELETE, &zone, "/transfer-key"), "Changed", false)
            }
            ZoneCommand::Steer { zone, host, off } => (
                call(if off { Method::DELETE } else { Method::PUT }, &zone, &format!("/steered/{host}")),
                "Changed",
                false,
            ),
        };
        let problem = self.zone_changed(call, done).await?.problem.filter(|_| fetches);
        problem.map_or(Ok(()), |why| bail!("the transfer has failed, and will be tried again: {why}"))
    }

    fn show_zone(&self, zone: &ZoneStatus) -> Result<()> {
        self.out.show(zone, || {
            say(format!("{} has {}, with the serial {}.", zone.name, count(zone.records, "record"), text(zone.serial)));
            let facts = [
                ("Steered", Some(list(&zone.steered)).filter(|hosts| !hosts.is_empty())),
                ("Key for transfers", zone.transfer_key.as_ref().map(Host::to_string)),
                ("Served until", zone.expires.map(time)),
                ("Problem", zone.problem.clone()),
            ];
            facts.into_iter().filter_map(|(what, fact)| Some(format!("{what}: {}", fact?))).for_each(say);
            say_settings(&zone.settings);
            say_keys(zone);
        })
    }

    async fn import(&self, zone: &Host, path: &Path) -> Result<()> {
        let file = read_at_most(path, selvedge_zone::Records::MOST_BYTES as u64)?;
        let bar = progress(
            format!("Importing {zone}"),
            file.len() as u64,
            "{prefix} {bar:20} {bytes}/{total_bytes} ({elapsed})",
        );
        let outcome = self
            .zone_changed(
                self.api.call(Method::PUT, format_args!("zones/{zone}/file")).upload(file.into(), bar),
                "Imported",
            )
            .await;
        let is_in_the_file =
            outcome.as_ref().is_err_and(|error| Refused::is(error, http::StatusCode::UNPROCESSABLE_ENTITY));
        let imported = if is_in_the_file { outcome.with_context(|| path.display().to_string()) } else { outcome }?;
        imported.problem.inspect(|problem| eprintln!("Before you delegate it here, note that {problem}"));
        Ok(())
    }

    async fn zone_key(&self, command: KeyCommand) -> Result<()> {
        let (call, done) = match command {
            KeyCommand::Ds { zone } => {
                let zone: ZoneStatus = self.api.get(format_args!("zones/{zone}")).await?;
                ensure!(!zone.keys.is_empty(), "{} is not signed: `selvedge zone key add {0}` does that", zone.name);
                return self.out.show(&zone.keys, || say_keys(&zone));
            }
            KeyCommand::Add { zone } => {
                (self.api.call(Method::POST, format_args!("zones/{zone}/keys")), "Added a key to")
            }
            KeyCommand::Remove { zone, tag, force } => (
                self.api
                    .call(Method::DELETE, format_args!("zones/{zone}/keys/{tag}"))
                    .query("force", force.then_some(true)),
                "Removed a key from",
            ),
        };
        let zone = self.zone_changed(call, done).await?;
        self.out.aside(|| say_keys(&zone));
        Ok(())
    }

    pub(super) async fn record(&self, command: RecordCommand) -> Result<()> {
        let records = |RecordArguments { name, kind, data, ttl, .. }: RecordArguments| {
            data.into_iter().map(|data| DnsRecord { name: name.clone(), r#type: kind.clone(), ttl, data }).collect()
        };
        let (zone, change) = match command {
            RecordCommand::List { zone, name, kind } => {
                let only = query([("name", name), ("type", kind)]);
                let row = |it: &DnsRecord| [it.name.clone(), text(it.ttl), it.r#type.clone(), it.data.clone()];
                return self.out.table(
                    &self.api.list(format_args!("zones/{zone}/records?{only}"), usize::MAX).await?,
                    ["NAME", "TTL", "TYPE", "DATA"],
                    row,
                );
            }
            RecordCommand::Add(new) => {
                (new.zone.clone(), RecordChange { add: records(new), ..RecordChange::default() })
            }
            RecordCommand::Set(new) => {
                (new.zone.clone(), RecordChange { set: records(new), ..RecordChange::default() })
            }
            RecordCommand::Remove { zone, name, kind, data } => (
                zone,
                RecordChange { remove: vec![RecordPattern { name, r#type: kind, data }], ..RecordChange::default() },
            ),
        };
        self.zone_changed(self.api.call(Method::POST, format_args!("zones/{zone}/records")).json(&change)?, "Changed")
            .await
            .map(drop)
    }

    pub(super) async fn dns(&self, DnsCommand::Explain { host, from }: DnsCommand) -> Result<()> {
        let told: DnsExplanation = self
            .api
            .call(Method::POST, "dns-explanations")
            .json(&DnsQuestion { host: host.clone(), from })?
            .send()
            .await?;
        let answer = if told.addresses.is_empty() {
            "is not steered".to_owned()
        } else {
            format!("is answered with {}", list(&told.addresses))
        };
        self.out.line(&told, format!("From {from}, {host} {answer}:\n  {}", told.reasons.join("\n  ")))
    }
}
