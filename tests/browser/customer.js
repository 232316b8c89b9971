// A customer's first day.

const assert = require("node:assert/strict");
const { join } = require("node:path");
const { eventually, HOST } = require("./fleet.js");

const HOSTILE = "<img src=x onerror=alert(1)>";
const HOSTILE_PATH = "/&ltb&gt";
const STAMP = join(__dirname, "../../plugins/prebuilt/stamp.wasm");

async function createSite(user, fleet) {
  await user.see("No sites yet");
  await user.look("sites-empty");
  await user.open("Create your first site");
  await user.refused(422, async () => {
    await user.submit({ Domain: "acme.test" }, "Add domain");
    await user.see("_selvedge.acme.test");
  });
  await user.look("new-site-domain");
  await fleet.run("domain", "add", "acme.test", "--tenant", "acme");
  await user.press("Add domain");
  await user.field("Redirect HTTP to HTTPS").uncheck();
  await user.look("new-site");
  await user.submit({ Name: "shop", Hosts: HOST, Origin: `http://${fleet.origin}` }, "Review");
  await user.see('+name = "shop"');
  await user.press("Deploy");
  await user.press("Check origins, DNS and certificates");
  await user.see("answers / with 200");
  await user.look("setup");
  assert.equal((await fleet.visit("/")).statusCode, 200);
}

async function uploadPlugin(user, fleet) {
  await user.open("Plugins");
  await user.press("Upload a plugin");
  await user.field("Component").setInputFiles(STAMP);
  await user.look("plugin-upload");
  await user.submit({ Name: "stamp" }, "Upload and review");
  await user.see('+plugins = ["stamp"]');
  await user.look("diff");
  await user.submit({ Note: HOSTILE }, "Deploy");
  await user.see("Version 2 is live");
  assert.equal((await fleet.visit("/")).headers["x-plugin"], "none");
  await user.look("plugins");
}

async function editSite(user, fleet) {
  await user.open("Monitors");
  await user.look("monitors-empty");
  await user.open("Configuration");
  const editor = user.find("textbox", "Configuration");
  const text = await editor.inputValue();
  await user.refused(422, async () => {
    await editor.fill(text.replace("retries", "retrys"));
    await user.see(`fault in line ${text.split("retries")[0].split("\n").length},`);
  });
  await user.look("editor");
  await editor.fill(`${text}\n[monitors.home]\nurl = "http://${fleet.origin}/"\nevery_seconds = 10\n`);
  await user.open("History");
  await user.open("Configuration");
  await user.press("Review changes");
  await user.see("+[monitors.home]");
  await user.press("Deploy");
  await user.see("Version 3 is live");
}

async function watchTraffic(user, fleet) {
  await user.open("Overview");
  const shown = async () => Number.parseInt(await user.page.locator(".stats dd").first().innerText(), 10);
  const paths = ["/", "/", "/app.js", "/cart", "/missing", "/broken"];
  for (let index = 0; index < 60; index++) await fleet.visit(paths[index % paths.length], { edge: 1 + (index % 2) });
  await eventually(async () => assert((await shown()) >= 60));
  assert.match(await user.page.locator(".chart .line").first().getAttribute("d"), /,(?!1000)\d/, "the line is flat");
  await user.look("overview");

  await user.open("Logs");
  await user.field("Follow").check();
  await user.see("Following, with");
  await eventually(async () => {
    await fleet.visit(HOSTILE_PATH, { headers: { "user-agent": HOSTILE } });
    assert(await user.page.getByText(HOSTILE).count());
  });
  await user.look("logs");
  await user.submit({ Status: "5xx" }, "Filter");
  await user.page.getByText(HOSTILE).first().waitFor({ state: "detached" });
  await user.see("GET /broken");

  await user.open("Audience");
  await user.see(HOSTILE_PATH);
  await user.look("audience");
  await user.open("Explain");
  await user.submit({ URL: `http://${HOST}/fresh` }, "Explain");
  await user.see("plugin stamp");
  await user.look("explain");
}

async function purge(user, fleet) {
  const isHit = async () => /\bhit\b/.test((await fleet.visit("/app.js")).headers["cache-status"]);
  await eventually(async () => assert(await isHit()));
  await user.open("Purge");
  await user.submit({ Targets: "/app.js" }, "Purge");
  await user.see("Purged on 3 nodes");
  assert(!(await isHit()));
  await user.look("purge");
}

async function manageDns(user, fleet) {
  await fleet.run("settings", "set", "name_servers=ns1.cdn.test");
  await user.open("Domains");
  await user.look("domains");
  await user.open("DNS zones");
  await user.press("New zone");
  await user.submit({ Zone: "acme.test" }, "Create");
  await user.press("Add record");
  await user.submit({ Name: "mail", Data: "192.0.2.7" }, "Save");
  await user.page.getByRole("button", { name: /^Edit mail/ }).click();
  await user.submit({ Data: "192.0.2.8" }, "Save");
  await user.see("192.0.2.8");
  assert.doesNotMatch(await user.download("Export"), /192\.0\.2\.7/);
  await user.look("zone");
  await user.open("DNS zones");
  await user.look("zones");
}

async function browseData(user, fleet) {
  const name = "pages/a b?.html";
  await user.open("Buckets");
  await user.press("New bucket");
  await user.submit({ Name: "assets" }, "Create");
  await user.press("Upload a file");
  await user.field("File").setInputFiles({ name: "a.html", mimeType: "text/html", buffer: Buffer.from(HOSTILE) });
  await user.submit({ Name: name }, "Upload");
  assert.equal(await user.download(`Download ${name}`), HOSTILE);
  await user.look("bucket");
  await user.press(`Delete ${name}`);
  await user.press("Delete");
  await user.see("This bucket is empty");
  await user.open("Buckets");
  await user.look("buckets");

  await user.open("Tables");
  await user.look("tables");
  await user.press("New table");
  await user.submit({ Name: "people" }, "Create");
  await user.see("This table is empty");
  const rows = Array.from({ length: 120 }, (_, index) => ({ key: `row-${1000 + index}`, set: { plan: "free" } }));
  await fleet.call("acme", "/v1/tables/people/changes", rows);
  await user.press("Set a value");
  await user.submit({ Key: "ada", Column: "note", Value: HOSTILE }, "Save");
  await user.see(HOSTILE);
  await user.look("table");
  await user.press("Show more");
  await user.see("row-1119");
}

async function manageAccount(user) {
  await user.open("Alerts");
  await user.submit({ "Error rate": "10" }, "Save");
  await user.see("Saved.");
  await user.look("alerts");
  await user.open("Usage");
  await eventually(async () => assert.match(await user.download("Download CSV"), /,acme,shop,[1-9]/));
  await user.look("usage");
  await user.open("Audit log");
  await user.see("Deployed version 3");
  await user.look("audit");
}

async function rollBack(user, fleet) {
  await user.open("Sites");
  await user.look("sites");
  await user.open("shop");
  await user.open("Certificates");
  await user.look("certificates");
  await user.open("Monitors");
  await user.see("Passed");
  await user.look("monitors");
  await user.open("History");
  await user.see(HOSTILE);
  await user.look("history");
  await user.press("Roll back to version 1");
  await user.see("-[plugins.stamp]");
  await user.press("Roll back");
  await user.see("Version 4 is live");
  assert.equal((await fleet.visit("/")).headers["x-plugin"], undefined);
}

module.exports = {
  firstDay: [createSite, uploadPlugin, editSite, watchTraffic, purge, manageDns, browseData, manageAccount, rollBack],
};
