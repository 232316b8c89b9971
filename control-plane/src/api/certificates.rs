//! Certificates of sites and of the fleet itself, and the ACME account.

use axum::Json;
use axum::extract::{Path, State};
use selvedge_model::api::{AcmeAccount, AcmeRequest, CertificateUpload, HostCertificate, Receipt};
use selvedge_model::{Holder, Name};
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::doorman::{Deploy, May, Operate, Own, View};
use super::extract::{JsonBody, Valid};
use super::{Answer, Control, Named, Routes};

pub(super) fn routes() -> Routes {
    (Routes::new().routes(routes!(list_certificates)).routes(routes!(upload_certificate, delete_certificate)))
        .routes(routes!(retry_certificates))
        .routes(routes!(list_fleet_certificates))
        .routes(routes!(upload_fleet_certificate, delete_fleet_certificate))
        .routes(routes!(get_acme, enable_acme, disable_acme))
}

type Upload = JsonBody<CertificateUpload>;

/// What each of a site's hosts is served with.
#[utoipa::path(get, path = "/v1/sites/{name}/certificates", params(("name" = Name, Path)),
    responses((status = 200, description = "In the site's order.", body = [HostCertificate])))]
async fn list_certificates(
    may: May<View>,
    State(control): Control,
    Valid(Path(name)): Named,
) -> Answer<Vec<HostCertificate>> {
    control.certificates(&Holder::Site(may.site(name)?)).await.map(Json)
}

/// Serves the hosts that a certificate covers with it, until it expires. It replaces one with the same label.
#[utoipa::path(put, path = "/v1/sites/{name}/certificates/{label}", params(("name" = Name, Path), ("label" = Name, Path)),
    request_body = CertificateUpload, responses((status = 200, description = "It is stored.", body = Receipt)))]
async fn upload_certificate(
    may: May<Own>,
    State(control): Control,
    Valid(Path((name, label))): Valid<Path<(Name, Name)>>,
    upload: Upload,
) -> Answer<Receipt> {
    control.upload_certificate(&may, Holder::Site(may.site(name)?), &label, upload.0).await.map(Json)
}

/// Deletes an uploaded certificate.
#[utoipa::path(delete, path = "/v1/sites/{name}/certificates/{label}", params(("name" = Name, Path), ("label" = Name, Path)),
    responses((status = 200, description = "It is gone.", body = Receipt)))]
async fn delete_certificate(
    may: May<Own>,
    State(control): Control,
    Valid(Path((name, label))): Valid<Path<(Name, Name)>>,
) -> Answer<Receipt> {
    control.delete_certificate(&may, Holder::Site(may.site(name)?), &label).await.map(Json)
}

/// Has ACME try the hosts that have failed again now, which it does once in half an hour.
#[utoipa::path(post, path = "/v1/sites/{name}/certificate-retries", params(("name" = Name, Path)),
    responses((status = 200, description = "They are due.", body = [HostCertificate])))]
async fn retry_certificates(
    may: May<Deploy>,
    State(control): Control,
    Valid(Path(name)): Named,
) -> Answer<Vec<HostCertificate>> {
    let holder = Holder::Site(may.site(name)?);
    control.retry_acme(&may, &holder).await?;
    control.certificates(&holder).await.map(Json)
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Purpose {
    Api,
    Previews,
    Dns,
}

impl From<Purpose> for Holder {
    fn from(purpose: Purpose) -> Self {
        match purpose {
            Purpose::Dns => Self::NameServers,
            Purpose::Api => Self::Api,
            Purpose::Previews => Self::Previews,
        }
    }
}

type Labelled = Valid<Path<(Purpose, Name)>>;

/// What the API's public name, previews or the name servers are served with.
#[utoipa::path(get, path = "/v1/certificates/{purpose}", params(("purpose" = inline(Purpose), Path)),
    responses((status = 200, description = "One, if the name is set.", body = [HostCertificate])))]
async fn list_fleet_certificates(
    _: May<Operate>,
    State(control): Control,
    Valid(Path(purpose)): Valid<Path<Purpose>>,
) -> Answer<Vec<HostCertificate>> {
    control.certificates(&purpose.into()).await.map(Json)
}

/// Uploads a certificate for the API's public name or the name servers, or a wildcard for previews.
#[utoipa::path(put, path = "/v1/certificates/{purpose}/{label}", params(("purpose" = inline(Purpose), Path), ("label" = Name, Path)),
    request_body = CertificateUpload, responses((status = 200, description = "It is stored.", body = Receipt)))]
async fn upload_fleet_certificate(
    may: May<Operate>,
    State(control): Control,
    Valid(Path((purpose, label))): Labelled,
    upload: Upload,
) -> Answer<Receipt> {
    control.upload_certificate(&may, purpose.into(), &label, upload.0).await.map(Json)
}

/// Deletes one of those.
#[utoipa::path(delete, path = "/v1/certificates/{purpose}/{label}", params(("purpose" = inline(Purpose), Path), ("label" = Name, Path)),
    responses((status = 200, description = "It is gone.", body = Receipt)))]
async fn delete_fleet_certificate(
    may: May<Operate>,
    State(control): Control,
    Valid(Path((purpose, label))): Labelled,
) -> Answer<Receipt> {
    control.delete_certificate(&may, purpose.into(), &label).await.map(Json)
}

/// The ACME account.
#[utoipa::path(get, path = "/v1/acme", responses((status = 200, description = "Without its key.", body = AcmeAccount)))]
async fn get_acme(_: May<Operate>, State(control): Control) -> Answer<AcmeAccount> {
    control.acme_account().await.map(Json)
}

/// Makes an ACME account. From then on every host gets a certificate, and keeps one.
#[utoipa::path(put, path = "/v1/acme", request_body = AcmeRequest, responses((status = 200, description = "The authority knows it.", body = AcmeAccount)))]
async fn enable_acme(
    may: May<Operate>,
    State(control): Control,
    JsonBody(request): JsonBody<AcmeRequest>,
) -> Answer<AcmeAccount> {
    control.enable_acme(&may, request).await.map(Json)
}

/// Forgets the ACME account. Certificates stay in use until they expire.
#[utoipa::path(delete, path = "/v1/acme", responses((status = 200, description = "What it was.", body = AcmeAccount)))]
async fn disable_acme(may: May<Operate>, State(control): Control) -> Answer<AcmeAccount> {
    control.disable_acme(&may).await.map(Json)
}
