//! Making, showing and deleting buckets, tables and indexes, and searching.

use axum::Json;
use axum::extract::{Path, Query, State};
use selvedge_model::Name;
use selvedge_model::data::{self, DatasetStatus, IndexSpec, Kind, Results, Spec, TableSpec};
use utoipa_axum::routes;

use super::doorman::{Administer, DeployAll, May, ReadData, ViewAll};
use super::extract::{JsonBody, Valid};
use super::paging::{Page, Paging};
use super::{Answer, Control, Named, Paged, Routes};
use crate::ControlPlane;
use crate::actor::Actor;
use crate::datasets::status;

pub(super) fn routes() -> Routes {
    (Routes::new().routes(routes!(list_buckets)).routes(routes!(get_bucket, put_bucket, delete_bucket)))
        .routes(routes!(list_tables))
        .routes(routes!(get_table, put_table, delete_table))
        .routes(routes!(list_indexes))
        .routes(routes!(get_index, put_index, delete_index))
        .routes(routes!(search))
}

fn list(control: &ControlPlane, actor: &Actor, kind: Kind, paging: &Paging) -> Page<DatasetStatus> {
    let view = control.mirror.view();
    let all = view.fleet.datasets_of(&actor.tenant).filter(|it| !it.is_deleted && it.spec.kind() == kind);
    paging.slice(all, |it| it.name.to_string()).map(|it| status(it))
}

async fn show(control: &ControlPlane, actor: &Actor, kind: Kind, name: &Name) -> Answer<DatasetStatus> {
    let handle = control.dataset(actor, &kind.named(name))?;
    let mut status = status(&handle.dataset);
    status.parts.iter_mut().zip(handle.usage().await).for_each(|(part, usage)| part.usage = usage);
    Ok(Json(status))
}

macro_rules! operations {
    ($kind:expr, $all:literal, $one:literal, $list:ident, $get:ident, $delete:ident) => {
        /// Lists them.
        #[utoipa::path(get, path = $all, params(Paging), responses((status = 200, description = "By name.", body = [DatasetStatus])))]
        async fn $list(may: May<ViewAll>, State(control): Control, Valid(Query(paging)): Paged) -> Page<DatasetStatus> {
            list(&control, &may, $kind, &paging)
        }

        /// One, with the nodes and the size of each of its partitions.
        #[utoipa::path(get, path = $one, params(("name" = Name, Path)), responses((status = 200, description = "As it is.", body = DatasetStatus)))]
        async fn $get(may: May<ViewAll>, State(control): Control, Valid(Path(name)): Named) -> Answer<DatasetStatus> {
            show(&control, &may, $kind, &name).await
        }

        /// Deletes one, with all its content.
        #[utoipa::path(delete, path = $one, params(("name" = Name, Path)), responses((status = 200, description = "As it was.", body = DatasetStatus)))]
        async fn $delete(may: May<Administer>, State(control): Control, Valid(Path(name)): Named) -> Answer<DatasetStatus> {
            control.delete_dataset(&may, &$kind.named(&name)).await.map(Json)
        }
    };
}

operations!(Kind::Bucket, "/v1/buckets", "/v1/buckets/{name}", list_buckets, get_bucket, delete_bucket);
operations!(Kind::Table, "/v1/tables", "/v1/tables/{name}", list_tables, get_table, delete_table);
operations!(Kind::Index, "/v1/indexes", "/v1/indexes/{name}", list_indexes, get_index, delete_index);

/// Makes a bucket, unless it is there.
#[utoipa::path(put, path = "/v1/buckets/{name}", params(("name" = Name, Path)), responses((status = 200, description = "It is there.", body = DatasetStatus)))]
async fn put_bucket(may: May<DeployAll>, State(control): Control, Valid(Path(name)): Named) -> Answer<DatasetStatus> {
    control.put_dataset(&may, &name, Spec::Bucket).await.map(Json)
}

/// Makes a table, or adds and changes families. New settings apply to later writes.
#[utoipa::path(put, path = "/v1/tables/{name}", params(("name" = Name, Path)), request_body = TableSpec,
    responses((status = 200, description = "It is there.", body = DatasetStatus)))]
async fn put_table(
    may: May<DeployAll>,
    State(control): Control,
    Valid(Path(name)): Named,
    JsonBody(spec): JsonBody<TableSpec>,
) -> Answer<DatasetStatus> {
    control.put_dataset(&may, &name, Spec::Table(spec)).await.map(Json)
}

/// Makes an index, or changes its replicas. It answers once each of its shards has a `usage`.
#[utoipa::path(put, path = "/v1/indexes/{name}", params(("name" = Name, Path)), request_body = IndexSpec,
    responses((status = 200, description = "It is being built.", body = DatasetStatus)))]
async fn put_index(
    may: May<DeployAll>,
    State(control): Control,
    Valid(Path(name)): Named,
    JsonBody(spec): JsonBody<IndexSpec>,
) -> Answer<DatasetStatus> {
    control.put_dataset(&may, &name, Spec::Index(spec)).await.map(Json)
}

/// Searches an index.
#[utoipa::path(post, path = "/v1/indexes/{name}/searches", params(("name" = Name, Path)), request_body = data::Query,
    responses((status = 200, description = "The best first.", body = Results)))]
async fn search(
    may: May<ReadData>,
    State(control): Control,
    Valid(Path(name)): Named,
    JsonBody(query): JsonBody<data::Query>,
) -> Answer<Results> {
    Ok(Json(control.dataset(&may, &Kind::Index.named(&name))?.search(query).await?))
}
