//! The portal, in a real browser. The steps are in `tests/browser`.

use tokio::process::Command;

use crate::lab::{Output, SLOW, new_address, repository};

#[tokio::test]
async fn chromium_goes_through_a_customers_first_day_and_an_operators_drain() {
    let modules = Output::within(SLOW, &mut Command::new(repository().join("scripts/browser-tools"))).await.ok();
    let mut node = Command::new("node");
    node.arg(repository().join("tests/browser/portal.js")).arg(env!("CARGO_BIN_EXE_selvedge"));
    node.args([(); 3].map(|()| new_address().to_string())).env("NODE_PATH", modules);
    Output::within(SLOW, node.kill_on_drop(true)).await.ok();
}
