//! A site as one text, for editors that have no files.

use anyhow::Context;
use http::StatusCode;
use selvedge_model::api::{Edited, SiteText};
use selvedge_model::toml_file::FileError;
use selvedge_model::{Fault, SiteId, site_file};

use crate::ControlPlane;
use crate::actor::Actor;
use crate::problem::{Error, Outcome};
use crate::records;
use crate::sites::Terms;

const KEPT: &str = ", which stays as it is)";

/// It is long enough to pass for a signing key.
fn placeholder(version: u64, index: usize) -> String {
    format!("(secret {} of version {version}{KEPT}", index + 1)
}

fn placed(status: StatusCode, text: &str, error: FileError) -> Error {
    let place = error.line_and_column(text).into();
    Error::Text(status, Fault { pointer: String::new(), message: error.message, help: error.help }, place)
}

impl ControlPlane {
    pub(crate) async fn site_text(&self, id: &SiteId) -> Outcome<SiteText> {
        let mut live = self.live_site(id).await?.1.version.without_secrets();
        live.spec.secrets_mut().enumerate().for_each(|(index, secret)| secret.0 = placeholder(live.number, index));
        Ok(SiteText { version: live.number, text: toml::to_string(&live.spec).context("the site is not TOML")? })
    }

    pub(crate) async fn edit_site(&self, actor: &Actor, id: &SiteId, text: &str, terms: Terms) -> Outcome<Edited> {
        let invalid = |error| placed(StatusCode::UNPROCESSABLE_ENTITY, text, error);
        let mut spec = site_file::parse(text, |content, _| Ok(content.trim().to_owned())).map_err(invalid)?;
        let (read, mut known) = (self.records.get(&records::site(id)).await?, Vec::new());
        if let Some(live) = &read.value {
            let mut old = self.unseal(live.version.clone())?;
            let all = old.secrets_by_keeper().enumerate();
            known.extend(
                all.map(|(index, (keeper, secret))| (placeholder(live.version.number, index), keeper, secret.clone())),
            );
        }
        for (keeper, secret) in spec.secrets_by_keeper().filter(|(_, secret)| secret.0.ends_with(KEPT)) {
            let Some((.., kept)) = known.iter().find(|(name, own, _)| *name == secret.0 && *own == keeper) else {
                terms.check(&read)?;
                let (start, help) =
                    (text.rfind(&secret.0).unwrap_or(0), Some("write the secret itself here".to_owned()));
                return Err(invalid(FileError {
                    span: start..start,
                    message: "only the live version's secrets can be kept, each where it is".to_owned(),
                    help,
                }));
            };
            secret.clone_from(kept);
        }
        let difference = self.diff_with_live(id, spec.clone()).await?;
        match self.deploy(actor, id, spec, terms).await {
            Err(Error::Site(status, fault)) => Err(placed(status, text, site_file::locate(text, fault))),
            deployed => Ok(Edited { difference, deployed: deployed? }),
        }
    }
}
