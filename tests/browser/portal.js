// portal.js BINARY ADDRESS1 ADDRESS2 ADDRESS3   goes through the portal in Chromium, as an operator and as a customer.
// The addresses are free ones on loopback. NODE_PATH must have what scripts/browser-tools prints.
// SCREENSHOTS=FOLDER saves pictures of every page.

const assert = require("node:assert/strict");
const { existsSync } = require("node:fs");
const { delimiter, join, resolve } = require("node:path");
const { chromium } = require("playwright-core");
const { firstDay } = require("./customer.js");
const { Fleet, PATIENCE } = require("./fleet.js");
const { User } = require("./user.js");

async function useLinkTwice(operator, stranger, fleet) {
  const { path } = await fleet.call("operator", "/v1/sign-in-links");
  await operator.page.goto(path);
  await operator.see("No sites yet");
  assert.doesNotMatch(operator.page.url(), /code/);
  await stranger.refused(401, async () => {
    await stranger.page.goto(path);
    await stranger.see("has been used");
  });
  await stranger.look("sign-in");
}

async function createToken(user, role) {
  await user.open("Tokens");
  await user.press("New token");
  await user.field("Role").selectOption(role);
  await user.submit({ Label: role, "Days until it expires": role === "owner" ? "90" : "30" }, "Create");
  const secret = await user.page.locator(".secret code").innerText();
  await user.press("Close");
  return secret;
}

/** Returns the token of the tenant's owner. */
async function admitTenant(operator, fleet) {
  await operator.open("Tenants");
  await operator.press("New tenant");
  await operator.submit({ Name: "acme" }, "Create");
  await operator.press("Edit limits");
  await operator.look("tenant-limits");
  await operator.submit(
    { Sites: "7", "Private addresses that its origins may have": fleet.origin.replace(":", "/32:") },
    "Save",
  );
  await operator.find("cell", "7").waitFor();
  await operator.look("tenant");
  await operator.press("Act as this tenant");
  await operator.see("acting as the tenant acme");
  const secret = await createToken(operator, "owner");
  await operator.look("tokens");
  await operator.press("Back to the fleet");
  await operator.see("Your customers");
  await operator.look("tenants");
  return secret;
}

async function runFleet(operator, fleet) {
  const isDrained = async () =>
    (await fleet.run("status")).nodes.find(({ node }) => node.name === "fra-1").node.settings.drained;
  await operator.open("Fleet");
  await operator.press("Drain fra-1");
  assert(!(await isDrained()), "it has not asked first");
  await operator.press("Drain");
  await operator.see("1 drained");
  assert(await isDrained());
  await operator.look("fleet");
  await operator.press("Resume fra-1");
  await operator.see("3 of 3");
  assert(!(await isDrained()));
  await operator.open("Steering");
  await operator.look("steering");

  const { spec } = await fleet.run("site", "show", "shop", "--tenant", "acme");
  await fleet.call("acme", "/v1/sites/shop/canary", {
    site: { ...spec, https_redirect: true },
    audience: { percent: 5 },
    seconds: 600,
    requests: 20,
  });
  await operator.open("Rollouts");
  await operator.see("5% of visitors");
  await operator.look("rollouts");
  await operator.press("Open acme/shop");
  await operator.see("is on trial");
  await operator.look("canary");
  await operator.press("Stop");
  await operator.press("Stop");
  await operator.page.getByText("is on trial").waitFor({ state: "detached" });
}

async function tryLesserRoles(owner, other) {
  await other.signIn(await createToken(owner, "purge-only"));
  await other.submit({ Site: "shop", Targets: "/" }, "Purge");
  await other.see("Purged on");
  await other.press("Sign out");
  await other.field("API token").waitFor();

  await other.signIn(await createToken(owner, "viewer"));
  await other.open("shop");
  await other.open("History");
  for (const name of ["Purge", "Tokens", "Fleet"]) assert.equal(await other.find("link", name).count(), 0, name);
  assert.equal(await other.find("button", "Roll back to version 1").count(), 0);
  await owner.press("Revoke viewer");
  await owner.press("Revoke");
  await owner.page.getByRole("button", { name: "Revoke viewer" }).waitFor({ state: "detached" });
  await other.refused(401, async () => {
    await other.open("Sites");
    await other.see("Your session has ended");
  });
}

async function signOut(user, token, url) {
  const stored = await user.page.evaluate(() => ({ ...localStorage, ...sessionStorage }));
  const [{ name, value }] = await user.page.context().cookies();
  assert(!JSON.stringify([stored, value]).includes(token), "the browser has kept the token");
  const headers = { cookie: `${name}=${value}`, "selvedge-proof": stored["selvedge-proof"] };
  const status = async () => (await fetch(`${url}/v1/whoami`, { headers })).status;
  assert.equal(await status(), 200);
  await user.press("Sign out");
  await user.field("API token").waitFor();
  assert.equal(await status(), 401);
}

async function test(fleet, users) {
  const executablePath = process.env.PATH.split(delimiter)
    .map((folder) => join(folder, "chromium"))
    .find(existsSync);
  assert(executablePath, "there is no chromium on PATH: run scripts/browser-tools");
  // The browser can resolve no name, so it reaches nothing but the portal.
  const args = [`--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE ${fleet.addresses[0]}`, "--no-proxy-server"];
  const [browser] = await Promise.all([chromium.launch({ executablePath, args, timeout: PATIENCE }), fleet.start()]);
  const url = fleet.admin.SELVEDGE_URL;
  for (const _ of ["operator", "customer", "other"]) users.push(await User.arrive(browser, url));
  const [operator, customer, other] = users;

  await useLinkTwice(operator, other, fleet);
  const token = await admitTenant(operator, fleet);
  await customer.signIn(token);
  for (const step of firstDay) {
    console.log(step.name);
    await step(customer, fleet);
  }
  await runFleet(operator, fleet);
  await tryLesserRoles(customer, other);
  await signOut(customer, token, url);
  assert.deepEqual(
    users.flatMap((user) => user.complaints),
    [],
  );
  await browser.close();
}

async function main() {
  const [binary, ...addresses] = process.argv.slice(2);
  assert.equal(addresses.length, 3, "give the binary and three loopback addresses");
  // Leaving in this way ends the nodes and the browser.
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => process.exit(1));
  const [fleet, users] = [new Fleet(resolve(binary), addresses), []];
  try {
    await test(fleet, users);
    process.exit(0);
  } catch (error) {
    console.error(error, fleet.logs());
    for (const { page, complaints } of users) console.error(page.url(), complaints, await page.innerText("body"));
    process.exit(1);
  }
}

main();
