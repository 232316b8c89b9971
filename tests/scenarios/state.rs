//! What the control plane relies on in its database. Each case runs on redb and on three members of etcd.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use object_store::memory::InMemory;
use rustix::process::Signal;
use selvedge_control_plane::state::{
    self, Batch, Embedded, EtcdOptions, Lease, Operation, Spilling, State, Transaction,
};
use serde_json::json;
use tempfile::TempDir;

use crate::lab::{Etcd, content};

fn embedded(folder: &TempDir) -> Arc<dyn State> {
    Embedded::open(&folder.path().join("state.redb")).unwrap()
}

fn shared(etcd: &Etcd) -> Arc<dyn State> {
    let endpoints = etcd.urls().iter().map(|url| url.parse().unwrap()).collect();
    Spilling::new(
        state::Etcd::open(EtcdOptions { endpoints, ..EtcdOptions::default() }).unwrap(),
        Arc::new(InMemory::new()),
    )
}

macro_rules! conformance {
    ($($case:ident),*) => {$(
        mod $case {
            #[tokio::test]
            async fn on_redb() {
                super::$case(&*super::embedded(&super::TempDir::new().unwrap())).await;
            }

            #[tokio::test]
            async fn on_etcd() {
                let etcd = super::Etcd::start().await;
                super::$case(&*super::shared(&etcd)).await;
            }
        }
    )*};
}

conformance!(
    transactions_are_whole_and_conditional,
    watches_are_in_order,
    leases_take_their_keys,
    ranges_and_values_may_be_large,
    no_increment_is_lost
);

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

async fn transactions_are_whole_and_conditional(state: &dyn State) {
    let first = commit(state, &[("a/1", 0)], vec![put("a/2", None), put("a/1", None), put("a0", None)]).await.unwrap();
    assert_eq!(state.get("a/1").await.unwrap().unwrap().revision, first);
    assert_eq!(commit(state, &[("a/1", first), ("a/2", 0)], vec![put("b", None)]).await, None);
    assert_eq!(keys(state, "").await, ["a/1", "a/2", "a0"]);
    assert_eq!(commit(state, &[("a/1", first)], vec![Operation::DeletePrefix("a/".into())]).await, Some(first + 1));
    assert_eq!((keys(state, "a").await, state.range("a/").await.unwrap().0), (vec!["a0".to_owned()], first + 1));
}

async fn watches_are_in_order(state: &dyn State) {
    let first = commit(state, &[], vec![put("a/1", None)]).await.unwrap();
    commit(state, &[], vec![put("b", None)]).await;
    commit(state, &[], vec![put("a/2", None), put("b", None)]).await;
    let mut watch = state.watch("a/", first);
    commit(state, &[], vec![Operation::Delete("a/1".into())]).await;
    let batch = |revision, key: &str, value: Option<&'static str>| Batch {
        revision,
        changes: vec![(key.into(), value.map(Into::into))],
    };
    assert_eq!(watch.next().await.unwrap().unwrap(), batch(first + 2, "a/2", Some("value")));
    assert_eq!(watch.next().await.unwrap().unwrap(), batch(first + 3, "a/1", None));
}

async fn leases_take_their_keys(state: &dyn State) {
    let (brief, long) =
        (state.grant(Duration::from_secs(3)).await.unwrap(), state.grant(Duration::from_secs(600)).await.unwrap());
    commit(state, &[], vec![put("brief", Some(brief)), put("long", Some(long)), put("moved", Some(brief))]).await;
    let moved = commit(state, &[], vec![put("moved", None)]).await.unwrap();
    assert_eq!(state.watch("", moved).next().await.unwrap().unwrap().changes, [("brief".to_owned(), None)]);
    assert_eq!(keys(state, "").await, ["long", "moved"]);
    assert_eq!([state.renew(brief).await.unwrap(), state.renew(long).await.unwrap()], [false, true]);
}

async fn ranges_and_values_may_be_large(state: &dyn State) {
    let names: Vec<_> = (0..1100).map(|number| format!("many/{number:04}é")).collect();
    for some in names.chunks(Transaction::MAX_OPERATIONS) {
        commit(state, &[], some.iter().map(|name| put(name, None)).collect()).await.unwrap();
    }
    assert_eq!(keys(state, "many/").await, names);
    let page = state.page("many/", Some(&names[1097]), 5).await.unwrap();
    assert!(page.iter().map(|entry| &entry.key).eq(&names[1098..]));
    let (value, before) = (content(3 << 20, 1), state.range("none").await.unwrap().0);
    commit(state, &[], vec![Operation::Put { key: "large".into(), value: value.clone(), lease: None }]).await.unwrap();
    assert!(state.get("large").await.unwrap().unwrap().value == value);
    assert!(state.watch("large", before).next().await.unwrap().unwrap().changes[0].1 == Some(value));
}

async fn increment(state: &dyn State) {
    loop {
        let (count, revision) =
            state.get("count").await.unwrap().map_or((0, 0), |entry| (entry.value[0], entry.revision));
        if commit(
            state,
            &[("count", revision)],
            vec![Operation::Put { key: "count".into(), value: vec![count + 1].into(), lease: None }],
        )
        .await
        .is_some()
        {
            return;
        }
    }
}

async fn no_increment_is_lost(state: &dyn State) {
    join_all((0..12).map(|_| increment(state))).await;
    assert_eq!(state.get("count").await.unwrap().unwrap().value, [12].as_slice());
}

#[tokio::test]
async fn redb_outlives_the_process_and_a_watch_from_before_it_fails() {
    let folder = TempDir::new().unwrap();
    commit(&*embedded(&folder), &[], vec![put("a", None)]).await;
    let state = embedded(&folder);
    assert_eq!(commit(&*state, &[("a", 1)], vec![put("b", None)]).await, Some(2));
    assert!(state.watch("", 0).next().await.unwrap().is_err());
}

#[tokio::test]
async fn calls_and_watches_leave_a_member_that_hangs_and_a_compacted_watch_fails() {
    let etcd = Etcd::start().await;
    let state = shared(&etcd);
    let first = commit(&*state, &[], vec![put("other", None)]).await.unwrap();
    let mut watch = state.watch("count", first);
    for (member, count) in etcd.members.iter().zip(1..) {
        member.signal(Signal::STOP);
        // An election may outlast one call's patience on a busy machine.
        while state.get("count").await.is_err() {}
        increment(&*state).await;
        assert_eq!(watch.next().await.unwrap().unwrap().changes[0].1.as_deref(), Some([count].as_slice()));
        member.signal(Signal::CONT);
        etcd.has_quorum().await;
    }
    let now = state.range("").await.unwrap().0;
    etcd.call("kv/compaction", json!({ "revision": now, "physical": true })).await.unwrap();
    assert!(state.watch("", first).next().await.unwrap().unwrap_err().to_string().contains("no longer known"));
}
