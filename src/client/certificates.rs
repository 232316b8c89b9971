//! Certificates, and the ACME account.

use std::path::PathBuf;

use anyhow::Result;
use http::Method;
use selvedge_model::api::{AcmeAccount, AcmeRequest, CertificateSource, CertificateUpload, HostCertificate};
use selvedge_model::values::Secret;

use super::Client;
use super::output::{text, time};
use crate::arguments::{AcmeCommand, CertificateCommand, HolderArguments};
use crate::diagnostic::TextFile;

fn path(holder: &HolderArguments) -> String {
    match &holder.site {
        Some(site) => format!("sites/{site}/certificates"),
        None => format!(
            "certificates/{}",
            if holder.api {
                "api"
            } else if holder.dns {
                "dns"
            } else {
                "previews"
            }
        ),
    }
}

fn read(path: PathBuf) -> Result<String> {
    Ok(TextFile::read(&path)?.text)
}

fn row(it: &HostCertificate) -> [String; 5] {
    let source = match it.source {
        CertificateSource::Fleet => "the fleet".to_owned(),
        CertificateSource::Acme => "ACME".to_owned(),
        CertificateSource::Uploaded => format!("uploaded as {}", text(it.label.as_ref())),
    };
    let problem = text(it.problem.as_ref()) + &text(it.next_try.map(|next| format!(" (next try at {})", time(next))));
    [it.host.to_string(), source, text(it.expires.map(time)), text(it.issuer.as_ref()), problem]
}

impl Client {
    pub(super) async fn certificate(&self, command: CertificateCommand) -> Result<()> {
        let all: Vec<_> = match command {
            CertificateCommand::List { holder } => self.api.get(path(&holder)).await?,
            CertificateCommand::Retry { site } => {
                self.api.call(Method::POST, format_args!("sites/{site}/certificate-retries")).send().await?
            }
            CertificateCommand::Upload { holder, chain, key, label } => {
                let upload =
                    CertificateUpload { key: Secret(read(key.unwrap_or(chain.clone()))?), chain: read(chain)? };
                let receipt =
                    self.api.call(Method::PUT, format_args!("{}/{label}", path(&holder))).json(&upload)?.send().await?;
                return self.out.receipt("The certificate is in force", &receipt);
            }
            CertificateCommand::Delete { holder, label } => {
                return self.out.receipt(
                    "Deleted the certificate",
                    &self.api.delete(format_args!("{}/{label}", path(&holder))).await?,
                );
            }
        };
        self.out.table(&all, ["HOST", "FROM", "EXPIRES", "ISSUER", "PROBLEM"], row)
    }

    pub(super) async fn acme(&self, command: AcmeCommand) -> Result<()> {
        let account: AcmeAccount = match command {
            AcmeCommand::Show => self.api.get("acme").await?,
            AcmeCommand::Disable => {
                return self.out.line(
                    &self.api.delete::<AcmeAccount>("acme").await?,
                    "No more certificates are ordered or renewed.",
                );
            }
            AcmeCommand::Enable { directory, email, agree, ca, orders_per_hour, binding_id, binding_key_file } => {
                let account = AcmeAccount { directory, email, ca: ca.map(read).transpose()?, orders_per_hour };
                let request = AcmeRequest {
                    account,
                    agree,
                    binding_id,
                    binding_key: binding_key_file.map(read).transpose()?.map(Secret),
                };
                self.api.call(Method::PUT, "acme").json(&request)?.send().await?
            }
        };
        self.out.line(
            &account,
            format!("Hosts get certificates from {}, up to {} an hour.", account.directory, account.orders_per_hour),
        )
    }
}
