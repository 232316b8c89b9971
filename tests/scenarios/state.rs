//! What the control plane relies on in its database.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use selvedge_control_plane::state::{Batch, Embedded, Lease, Operation, State, Transaction};
use tempfile::TempDir;

fn open() -> (TempDir, Arc<dyn State>) {
    let folder = TempDir::new().unwrap();
    let state = Embedded::open(&folder.path().join("state.redb")).unwrap();
    (folder, state)
}

fn put(key: &str, lease: Option<Lease>) -> Operation {
    Operation::Put { key: key.to_owned(), value: "value".into(), lease }
}

async fn commit(state: &dyn State, conditions: &[(&str, u64)], operations: Vec<Operation>) -> Option<u64> {
    let conditions = conditions.iter().map(|&(key, revision)| (key.to_owned(), revision)).collect();
    state.commit(Transaction { conditions, operations }).await.unwrap()
}

async fn keys(state: &dyn State, prefix: &str) -> Vec<String> {
    state.range(prefix).await.unwrap().1.into_iter().map(|entry| entry.key).collect()
}

#[tokio::test]
async fn a_transaction_applies_whole_and_only_if_its_conditions_hold() {
    let (_folder, state) = open();
    let first =
        commit(&*state, &[("a/1", 0)], vec![put("a/2", None), put("a/1", None), put("a0", None)]).await.unwrap();
    assert_eq!(state.get("a/1").await.unwrap().unwrap().revision, first);
    assert_eq!(commit(&*state, &[("a/1", first), ("a/2", 0)], vec![put("b", None)]).await, None);
    assert_eq!(keys(&*state, "").await, ["a/1", "a/2", "a0"]);
    assert_eq!(commit(&*state, &[("a/1", first)], vec![Operation::DeletePrefix("a/".into())]).await, Some(first + 1));
    assert_eq!((keys(&*state, "a").await, state.range("a/").await.unwrap().0), (vec!["a0".to_owned()], first + 1));
}

#[tokio::test]
async fn a_watch_gets_each_transaction_under_its_prefix_in_order() {
    let (_folder, state) = open();
    let first = commit(&*state, &[], vec![put("a/1", None)]).await.unwrap();
    commit(&*state, &[], vec![put("b", None)]).await;
    commit(&*state, &[], vec![put("a/2", None), put("b", None)]).await;
    let mut watch = state.watch("a/", first);
    commit(&*state, &[], vec![Operation::Delete("a/1".into())]).await;
    let batch = |revision, key: &str, value: Option<&'static str>| Batch {
        revision,
        changes: vec![(key.into(), value.map(Into::into))],
    };
    assert_eq!(watch.next().await.unwrap().unwrap(), batch(first + 2, "a/2", Some("value")));
    assert_eq!(watch.next().await.unwrap().unwrap(), batch(first + 3, "a/1", None));
}

#[tokio::test]
async fn data_outlives_the_process_and_a_watch_from_before_it_fails() {
    let (folder, state) = open();
    commit(&*state, &[], vec![put("a", None)]).await;
    drop(state);
    let state = Embedded::open(&folder.path().join("state.redb")).unwrap();
    assert_eq!(commit(&*state, &[("a", 1)], vec![put("b", None)]).await, Some(2));
    assert!(state.watch("", 0).next().await.unwrap().is_err());
}

#[tokio::test]
async fn a_lease_that_runs_out_takes_its_keys() {
    let (_folder, state) = open();
    let (brief, long) =
        (state.grant(Duration::from_secs(3)).await.unwrap(), state.grant(Duration::from_secs(600)).await.unwrap());
    commit(&*state, &[], vec![put("brief", Some(brief)), put("long", Some(long)), put("moved", Some(brief))]).await;
    let moved = commit(&*state, &[], vec![put("moved", None)]).await.unwrap();
    assert_eq!(state.watch("", moved).next().await.unwrap().unwrap().changes, [("brief".to_owned(), None)]);
    assert_eq!(keys(&*state, "").await, ["long", "moved"]);
    assert_eq!([state.renew(brief).await.unwrap(), state.renew(long).await.unwrap()], [false, true]);
}
