// Runs one scenario of scenarios.cjs in Chromium. Arguments: its name, the console's URL, Chromium, a folder for
// screenshots. It fails if a page has run foreign script, broken its policy, or asked for anything outside the console.
const assert = require("node:assert/strict");
const readline = require("node:readline");
const { chromium } = require("playwright-core");
const axe = require("axe-core");
const scenarios = require("./scenarios.cjs");

const [name, url, executablePath, screenshots] = process.argv.slice(2);
const LOOKS = [
  ["light", "light", 1280],
  ["dark", "dark", 1280],
  ["narrow", "light", 375],
];

async function main() {
  const browser = await chromium.launch({ executablePath, args: ["--disable-quic"] });
  const context = await browser.newContext({ permissions: ["clipboard-read", "clipboard-write"] });
  context.setDefaultTimeout(50_000);
  const page = await context.newPage();
  const origin = new URL(url).origin;

  const faults = [];
  page.on("pageerror", (error) => faults.push(`script error: ${error}`));
  page.on("dialog", (dialog) => faults.push(`dialog: ${dialog.message()}`));
  page.on("console", (message) => /Content.Security.Policy/.test(message.text()) && faults.push(message.text()));
  page.on("request", (request) => {
    const isOwn = [`${origin}/`, "data:"].some((start) => request.url().startsWith(start));
    if (!isOwn) faults.push(`asked ${request.url()}`);
  });

  const lines = readline.createInterface({ input: process.stdin })[Symbol.asyncIterator]();
  const tools = {
    page,
    faults,
    open: (path) => page.goto(origin + path),
    /** Waits until an element shows the text. */
    see: (selector, text) => page.locator(selector).filter({ hasText: text }).first().waitFor(),
    press: (name) => page.getByRole("button", { name, exact: true }).click(),
    follow: (name) => page.getByRole("link", { name, exact: true }).first().click(),
    /** Has the test do something to the mesh, and waits until it has. */
    async ask(what) {
      console.log(`please: ${what}`);
      assert.equal((await lines.next()).value, what);
    },
    /** Checks the page as it is now, in each look, and keeps a screenshot of each. */
    async check(label) {
      assert.equal(await page.evaluate("window.ran"), undefined, `${label} ran a bundle's script`);
      const foreign = "body :is(b, i, u, script, img[src=x], a[href^=javascript])";
      assert.equal(await page.locator(foreign).count(), 0, `${label} has a bundle's markup`);

      await page.evaluate(axe.source);
      for (const [look, colorScheme, width] of LOOKS) {
        await page.emulateMedia({ colorScheme });
        await page.setViewportSize({ width, height: 720 });
        await page.screenshot({ path: `${screenshots}/${label}-${look}.png`, fullPage: true, caret: "initial" });

        assert.ok((await page.evaluate("document.documentElement.scrollWidth")) <= width, `${label} is too wide`);
        // What is out of date is greyed on purpose.
        const { violations } = await page.evaluate(() =>
          axe.run({ exclude: [".stale"] }, { preload: false, runOnly: ["wcag2a", "wcag2aa"] }),
        );
        assert.deepEqual(violations.map(({ id, nodes }) => `${label}, ${look}: ${id} in ${nodes[0].html}`), []);
      }
      await page.setViewportSize({ width: 1280, height: 720 });
    },
  };

  try {
    await page.goto(url);
    await scenarios[name](tools);
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(await page.locator("body").innerText());
    throw error;
  } finally {
    await browser.close();
  }
}

main().then(
  () => process.exit(0),
  (error) => {
    console.error(error);
    process.exit(1);
  },
);
