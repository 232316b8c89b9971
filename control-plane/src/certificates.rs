//! Public certificates: reading one, uploading one, and telling what each host is served with.

use anyhow::{Context, Result, anyhow};
use selvedge_model::api::{CertificateSource, CertificateUpload, HostCertificate, Receipt};
use selvedge_model::values::Secret;
use selvedge_model::{Certificate, Holder, Host, Item, Name, now};
use x509_parser::extensions::GeneralName;

use crate::ControlPlane;
use crate::actor::Actor;
use crate::problem::{Error, Outcome};
use crate::records;
use crate::sites::no_site;
use crate::state::Transaction;
use crate::view::View;

const MAX_CHAIN_BYTES: usize = 32 * 1024;
const MAX_UPLOADED: usize = 50;

/// No host starts so.
fn uploaded_label(name: &Name) -> String {
    format!("@{name}")
}

/// Keeps only the certificates of `chain`, which may be a file that has the key too.
pub(crate) fn read(holder: Holder, label: String, chain: &str, key: Secret) -> Result<Certificate> {
    let parts =
        pem::parse_many(chain).context("the chain is not PEM")?.into_iter().filter(|part| part.tag() == "CERTIFICATE");
    let chain = pem::encode_many(&parts.collect::<Vec<_>>());
    anyhow::ensure!(!chain.is_empty(), "the chain holds no certificate in PEM form");
    anyhow::ensure!(!key.0.contains("ENCRYPTED"), "the key has a passphrase: remove that with `openssl pkey`");
    let certified = selvedge_net::tls::certified_key(&chain, &key.0).map_err(|error| {
        anyhow!("the key is not that of the chain's first certificate, or is of a kind that TLS cannot use ({error})")
    })?;
    let (_, own) = x509_parser::parse_x509_certificate(certified.end_entity_cert()?)?;
    let names = own.subject_alternative_name()?.into_iter().flat_map(|names| &names.value.general_names);
    Ok(Certificate {
        names: names
            .filter_map(|name| if let GeneralName::DNSName(name) = name { name.parse().ok() } else { None })
            .collect(),
        begins: own.validity().not_before.timestamp(),
        expires: own.validity().not_after.timestamp(),
        issuer: format!("{:.200}", own.issuer().to_string()),
        is_uploaded: label.starts_with('@'),
        holder,
        label,
        chain,
        key,
    })
}

impl View {
    /// The names that a holder's certificates are for.
    pub fn hosts_of(&self, holder: &Holder) -> Outcome<Vec<Host>> {
        let settings = &self.fleet.settings;
        match holder {
            Holder::Site(id) => Ok(self.fleet.sites.get(id).ok_or_else(|| no_site(id))?.site.spec.hosts.clone()),
            Holder::NameServers => Ok(settings.name_servers.clone()),
            Holder::Api => Ok(settings.api_host.iter().cloned().collect()),
            Holder::Previews => Ok(format!("*.{}", settings.preview_domain).parse().into_iter().collect()),
        }
    }

    pub fn certificates_of(&self, holder: &Holder) -> impl Iterator<Item = &Certificate> + use<'_> {
        self.fleet
            .items_under(&Item::certificates_of(holder))
            .filter_map(|item| if let Item::Certificate(it) = item { Some(it) } else { None })
    }
}

fn describe(holder: &Holder) -> String {
    match holder {
        Holder::Site(id) => format!("site {}", id.name),
        Holder::NameServers => "the name servers".to_owned(),
        Holder::Api => "the API".to_owned(),
        Holder::Previews => "previews".to_owned(),
    }
}

impl ControlPlane {
    /// Has the transaction depend on the holder's being there, and on the certificates that the mirror has for it.
    pub(crate) async fn for_holder(&self, holder: &Holder) -> Outcome<(Transaction, Vec<Host>)> {
        let transaction = self.claiming(Transaction::default()).await?;
        Ok((transaction, self.mirror.view().hosts_of(holder)?))
    }

    pub(crate) async fn upload_certificate(
        &self,
        actor: &Actor,
        holder: Holder,
        name: &Name,
        upload: CertificateUpload,
    ) -> Outcome<Receipt> {
        if upload.chain.len().max(upload.key.0.len()) > MAX_CHAIN_BYTES {
            return Err(Error::invalid("a chain or a key has up to 32 KiB"));
        }
        let new = read(holder.clone(), uploaded_label(name), &upload.chain, upload.key)
            .map_err(|why| Error::invalid(format!("{why:#}")))?;
        let plan = || async {
            let (transaction, hosts) = self.for_holder(&holder).await?;
            let others = self
                .mirror
                .view()
                .certificates_of(&holder)
                .filter(|old| old.is_uploaded && old.label != new.label)
                .count();
            if new.expires <= now() {
                return Err(Error::invalid("the certificate has expired"));
            } else if !hosts.iter().any(|host| new.names.iter().any(|name| name.covers(host))) {
                let (names, hosts) = (crate::listed(new.names.iter().take(10)), crate::listed(hosts.iter().take(10)));
                return Err(Error::invalid(format!(
                    "the certificate is for [{names}], which covers none of [{hosts}]"
                )));
            } else if others >= MAX_UPLOADED {
                return Err(Error::conflict(format!(
                    "there are {MAX_UPLOADED} uploaded certificates already, so delete one first"
                )));
            }
            self.put_item(transaction, Item::Certificate(new.clone()))?
                .doing(format!("uploaded the certificate {name} for {}", describe(&holder)), ())
        };
        let (revision, ()) = self.change(actor, plan).await?;
        Ok(self.applied(revision).await)
    }

    pub(crate) async fn delete_certificate(&self, actor: &Actor, holder: Holder, name: &Name) -> Outcome<Receipt> {
        let key = || records::item(&(Item::certificates_of(&holder) + &uploaded_label(name)));
        let plan = || async {
            let read = self.records.get(&key()).await?;
            read.value.as_ref().ok_or_else(|| Error::not_found(format_args!("uploaded certificate named {name}")))?;
            Transaction::default()
                .unless_changed(&read)
                .delete(key())
                .doing(format!("deleted the certificate {name} of {}", describe(&holder)), ())
        };
        let (revision, ()) = self.change(actor, plan).await?;
        Ok(self.applied(revision).await)
    }

    pub(crate) async fn certificates(&self, holder: &Holder) -> Outcome<Vec<HostCertificate>> {
        let hosts = self.mirror.view().hosts_of(holder)?;
        let (has_account, mut all) = (self.records.get(&records::acme()).await?.value.is_some(), Vec::new());
        for host in hosts {
            let chosen = Certificate::choose(self.mirror.view().certificates_of(holder), host.as_str(), now()).cloned();
            let attempt =
                if has_account { self.records.get(&records::acme_attempts().key(&host)).await?.value } else { None };
            let attempt = attempt.filter(|attempt| attempt.holder == *holder && attempt.problem.is_some());
            let lacking = (chosen.is_none() && !has_account).then_some("the operator has not given an ACME account");
            all.push(HostCertificate {
                source: chosen.as_ref().map_or(CertificateSource::Fleet, |it| {
                    if it.is_uploaded { CertificateSource::Uploaded } else { CertificateSource::Acme }
                }),
                label: chosen.as_ref().and_then(|chosen| chosen.label.strip_prefix('@')).map(str::to_owned),
                expires: chosen.as_ref().map(|chosen| chosen.expires),
                issuer: chosen.map(|chosen| chosen.issuer),
                next_try: attempt.as_ref().map(|attempt| attempt.next_try),
                problem: attempt.and_then(|attempt| attempt.problem).or(lacking.map(str::to_owned)),
                host,
            });
        }
        Ok(all)
    }
}
