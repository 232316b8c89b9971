// Someone with a browser of their own, who finds things by their labels.

const assert = require("node:assert/strict");
const { readFileSync } = require("node:fs");
const { join } = require("node:path");
const { PATIENCE } = require("./fleet.js");

const DESK = { width: 1280, height: 860 };
const PHONE = { width: 390, height: 800 };

class User {
  /** What the console has complained of. It also has violations of the content security policy. */
  complaints = [];
  #refusals = new Set();

  static async arrive(browser, url) {
    const user = new User();
    const context = await browser.newContext({ baseURL: url, viewport: DESK, locale: "en-GB" });
    context.setDefaultTimeout(PATIENCE);
    user.page = await context.newPage();
    user.page.on("pageerror", (error) => user.complaints.push(error.stack));
    user.page.on("console", (message) => {
      const status = message.text().match(/^Failed to load resource: .* status of (\d+)/)?.[1];
      if (message.type() === "error" && !user.#refusals.has(Number(status))) user.complaints.push(message.text());
    });
    return user;
  }

  /** Chromium logs every refused request as an error. During the job, this status is expected. */
  async refused(status, job) {
    this.#refusals.add(status);
    await job();
    this.#refusals.delete(status);
  }

  /** The open dialog, or else the page, once that has loaded. */
  get #front() {
    return this.page.locator("dialog[open], body:not(:has(dialog[open], main[aria-busy]))").last();
  }

  find(role, name) {
    return this.#front.getByRole(role, { name, exact: true });
  }

  press(name) {
    return this.find("button", name).click();
  }

  async open(name) {
    const link = this.find("link", name).first();
    const old = await this.page.locator("main > *").first().elementHandle();
    const isHere = (await link.evaluate((element) => element.href)) === this.page.url();
    await link.click();
    if (!isHere) await old.waitForElementState("hidden");
  }

  field(label) {
    return this.#front.getByLabel(label, { exact: true });
  }

  async submit(fields, action) {
    for (const [label, value] of Object.entries(fields)) await this.field(label).fill(value);
    await this.press(action);
  }

  see(text) {
    return this.#front.getByText(text).filter({ visible: true }).first().waitFor();
  }

  async download(action) {
    const [download] = await Promise.all([this.page.waitForEvent("download"), this.press(action)]);
    return readFileSync(await download.path(), "utf8");
  }

  async signIn(token) {
    await this.page.goto("/");
    await this.submit({ "API token": token }, "Sign in");
    await this.find("button", "Sign out").waitFor();
  }

  /** Checks the page as it is now, at a desk and on a phone. With SCREENSHOTS, it saves a picture of each. */
  async look(name) {
    const { page } = this;
    await this.#front.waitFor();
    assert.equal(
      await page.locator("main img:not(.brand *), dialog img").count(),
      0,
      `${name} has made markup of text`,
    );
    for (const [suffix, viewport, colorScheme] of [
      ["-phone", PHONE, "dark"],
      ["", DESK, "light"],
    ]) {
      await page.setViewportSize(viewport);
      await page.emulateMedia({ colorScheme });
      const width = await page.evaluate(() => document.documentElement.scrollWidth);
      assert(width <= viewport.width, `${name} is ${width} wide in a window of ${viewport.width}`);
      if (process.env.SCREENSHOTS)
        await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}${suffix}.png`) });
    }
    assert.deepEqual(this.complaints, [], `on ${name}`);
  }
}

module.exports = { User };
