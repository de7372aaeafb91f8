// What a user does in the console. pages.rs sets up the mesh for each, and browser.cjs supplies the tools.
const assert = require("node:assert/strict");

/** Part of what markup.py writes everywhere. */
const HTML = "<script>window.ran=1</script>";

exports.watching = async ({ page, see, follow, press, ask, check }) => {
  assert.equal(new URL(page.url()).search, "");
  await see(".problems li:first-child", /broken has failed on alpha/);
  await see(".problems li:first-child", "<i>no schema</i>");
  await see("#modules tbody tr:first-child", "broken");
  await see("#rest tr", /mailer\s*shared\s*shop on alpha/);

  // A plot needs two samples to begin with.
  await page.locator("path.calls[d^=M]").first().waitFor({ state: "attached" });
  await ask("make calls");
  await see(".problems li", /markup failed \d+ of \d+ calls/);
  for (const line of ["calls", "errors", "mean", "tail"]) {
    const aboveZero = (line) =>
      [...document.querySelectorAll(`path.${line}`)].some((path) => / (?!100\.0)/.test(path.getAttribute("d")));
    await page.waitForFunction(aboveZero, line);
  }
  await check("overview");

  await follow("markup");
  await see("pre", `error: dying "'></textarea>`);
  await see("#description", `Instructions "'></textarea>`);
  await see("#calls tr", /markup.fail[^]*Failed .*<script>[^]*tool_error/);
  await see("#description tr", /active.*<u>1<\/u>/);
  await see("#library", "which may launch the bundle");
  await ask("launch it again");
  await see("#library", "javascript:window.ran=1");
  await see("#library", "note://{<i>name</i>}");
  await see("#library", "<i>who</i>?");
  await see("#log", `called draw "'></textarea>`);
  await check("module");

  await follow("Failed only");
  await see("#calls", "markup.crash");
  assert.equal(await page.locator("#calls .badge.ok").count(), 0);
  await page.getByLabel("Module", { exact: true }).fill("");
  await page.getByLabel("Failed only").uncheck();
  await see("#calls tr", /shop.hold\s*running/);
  await see("#calls tr", "markup.<i>unlisted</i>");
  await check("calls");
  await page.getByLabel("Caller").fill("ann");
  await page.waitForFunction(() => document.querySelectorAll("#calls tbody tr").length === 1);

  await follow("Overview");
  await follow("notes");
  await see("#top tr", /ann\s*alpha\s*ready/);
  await follow("Overview");
  await follow("shop");
  await see("#description", "mailer.send");
  await ask("rename a tool");
  await see("#description", "mailer.post");
  await press("Pause");
  assert.equal(await page.getByRole("button", { pressed: true }).count(), 1);
};

exports.trying = async ({ page, open, see, follow, press, ask, check }) => {
  const field = (key) => page.getByLabel(new RegExp(`^${key} `));
  await follow("markup");
  await page.getByRole("link", { name: /^echo/ }).click();
  await see(".prose", HTML);

  await field("text").fill(`\nit's ${HTML}\ngröße`);
  await field("count").fill("1.5");
  await press("Call");
  await see("#job", "count must be of type integer");
  assert.equal(await field("text").inputValue(), `\nit's ${HTML}\ngröße`);

  await field("count").fill("12345678901234567890123");
  await field("gift").selectOption("false");
  await field("size").selectOption({ index: 2 });
  await field("tags").fill('["a", "b"]');
  await field("<i>key</i>").fill("7");
  await press("Call");
  await see("#job pre", '"count": 12345678901234567890123');
  const echoed = JSON.parse(await page.locator("#job pre").first().innerText());
  assert.deepEqual(
    [echoed.text, echoed.gift, echoed.size.includes(HTML), echoed.tags, echoed["<i>key</i>"]],
    [`\nit's ${HTML}\ngröße`, false, true, ["a", "b"], "7"],
  );
  await check("tool");

  await press("Copy");
  await see("button", "Copied");
  console.log(`copied: ${await page.evaluate("navigator.clipboard.readText()")}`);
  await ask("run the command");

  await page.getByRole("radio", { name: "JSON" }).check();
  assert.match(await page.getByLabel("One JSON object").inputValue(), /"count":12345678901234567890123/);
  await page.getByLabel("One JSON object").fill('{"raw": [1,');
  await press("Call");
  await see("#job", "the arguments are not JSON");
  await page.getByLabel("One JSON object").fill('{"raw": true}');
  await page.getByRole("radio", { name: "Form" }).check();
  assert.equal(await field("<i>key</i>").inputValue(), "7");
  await page.getByRole("radio", { name: "JSON" }).check();
  await page.keyboard.press("Control+Enter");
  await see("#job pre", '"raw": true');

  await open("/modules/markup/tool?name=draw");
  await press("Call");
  await page.waitForFunction(() => document.querySelector("img.result")?.naturalWidth === 160);
  await see("#job", "bytes of text/html, which are not shown");
  await check("image");

  await open("/modules/markup/tool?name=fail");
  await press("Call");
  await see("#job", /tool_error[^]*Failed .*<script>/);

  await open("/modules/markup/tool?name=work");
  await press("Call");
  await page.waitForFunction(() => document.querySelector("progress")?.value >= 10);
  await see("#job", /of 600 Working .*<script>/);
  await check("progress");
  await follow("Events");
  await follow("the call of markup.work");
  await press("Cancel");
  await see("#job", "cancelled");
  await follow("markup");
  await see("#log", "the call was cancelled");

  await follow("..");
  await press("Show as a command");
  await see("#job", /not called[^]*mesh-tools call markup\.\.\. /);
  assert.doesNotMatch(await (await open("/modules/markup")).text(), /called \.\./);
};

exports.changing = async ({ page, see, follow, press, ask, check }) => {
  await follow("shop");
  await follow("Roll back…");
  await see("form", "There is no earlier version");
  assert.equal(await page.locator("form button").count(), 0);
  await follow("Cancel");

  await follow("Restart…");
  await see("form", "alpha, beta");
  await check("restart");
  await ask("see that nothing has happened, and install version 2");
  await press("Restart shop");
  await see("#job", /done[^]*restarted shop on alpha[^]*restarted shop on beta/);
  await page.reload();
  await ask("see version 2");

  await follow("Back to shop");
  await see("#description tr", /beta\s*previous/);
  await follow("Roll back…");
  await see("form tr", /alpha\s*version 2 .*version 1 /);
  await check("rollback");
  const asked = await page.context().newPage();
  await asked.goto(page.url());
  await press("Roll shop back");
  await see("#job", /done[^]*rolled back shop on beta: it runs version 1/);
  await check("rolled-back");

  // The same question, left open in another tab, no longer stands.
  await asked.getByRole("button", { name: "Roll shop back" }).click();
  await asked.getByText("the versions have changed since you were asked").waitFor();
};

exports.reacting = async ({ page, see, follow, ask, check }) => {
  await follow("Events");
  await see("#events", "No event has come");
  await ask("publish");
  await see("#events tr", /markup.said.<i\/&amp;.*<script>/);
  await check("events");
  await page.getByRole("searchbox").fill("nothing like it");
  await see("#events", "No recent event has that");

  await follow("Dead letters");
  await see("#letters tr", /id <i>id<\/i>[^]*audit.record[^]*has no tool/);
  await check("letters");
  await page.getByRole("button", { name: "Retry" }).click();
  await see("#job", "failed again");

  await ask("mend the module");
  await page.getByRole("button", { name: "Retry" }).click();
  await see("#job", "for audit: handled");
  await see("#letters", "There is no dead letter");
};

exports.losing = async ({ page, open, see, ask, check }) => {
  await see("h1", "No node is on this bus");
  await check("empty");
  await ask("start a node");
  await see("#top", "Nothing is wrong");

  await ask("kill the bus");
  await see("#banner", "The bus is lost");
  await see("#modules.stale", "shop");
  await check("bus-lost");
  await open("/modules/shop/tool?name=who");
  await see("h1", "Service Unavailable");
  await ask("bring the bus back");
  await see("h1", "who");

  await open("/");
  await ask("freeze the node");
  await see(".problems", "The node alpha has not answered");
  await ask("stop the node");
  await see(".problems", "The node alpha left");

  const alarm = page.getByRole("alert").getByText("The console does not answer");
  await ask("freeze the console");
  await alarm.waitFor();
  await ask("thaw the console");
  await alarm.waitFor({ state: "hidden" });
  await ask("stop the console");
  await alarm.waitFor();
};

exports.reading = async ({ page, open, see, follow, check }) => {
  await see(".session", "read-only");
  for (const path of ["/modules/markup", "/modules/markup/tool?name=draw", "/letters"]) {
    await open(path);
    assert.equal(await page.locator("main :is(button, .button, form[method=post])").count(), 0, path);
  }
  await see("#letters", "audit.record");

  await open("/modules/markup");
  await page.getByRole("link", { name: /^echo/ }).click();
  await see("tr", /text\s*string, required/);
  await check("read-only");

  await follow("markup");
  await see("#library", "javascript:");
  await open("/modules/markup/library");
  await check("library");
};

exports.thousand = async ({ page, see, follow, check }) => {
  await see("#top", "1000 modules");
  assert.equal(await page.locator("#modules tbody tr").count(), 50);
  await check("thousand");
  await follow("Next");
  await see("#modules", "Page 2 of 20");

  // From here on, the keyboard alone.
  await page.keyboard.press("/");
  await page.keyboard.type("m099");
  await page.waitForFunction(() => document.querySelectorAll("#modules tbody tr").length === 10);
  const tabTo = async (text) => {
    for (let presses = 0; (await page.evaluate("document.activeElement.textContent")) !== text; presses++) {
      assert.ok(presses < 40, `Tab does not reach ${text}`);
      await page.keyboard.press("Tab");
    }
  };
  await tabTo("m0997");
  for (let refreshes = 0; refreshes < 2; refreshes++) await page.waitForResponse(/q=m099/);
  await page.keyboard.press("Enter");
  await see("h1", "m0997");

  await tabTo("ping");
  await page.keyboard.press("Enter");
  await see("h1", "ping");
  await tabTo("Call");
  await page.keyboard.press("Enter");
  await see("#job pre", '"module": "m0997"');
};

/** Shows that the checks of the other scenarios can fail, and that the policy holds if escaping ever did not. */
exports.planted = async ({ page, faults, check }) => {
  await page.evaluate(() => document.body.insertAdjacentHTML("beforeend", '<img src=x onerror="window.ran=1">'));
  await assert.rejects(check("planted"), /has a bundle's markup/);
  while (!faults.some((fault) => fault.includes("inline event handler"))) await page.waitForEvent("console");
  assert.equal(await page.evaluate("window.ran"), undefined);
  faults.length = 0;
};
