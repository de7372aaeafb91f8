#!/usr/bin/env node
// Fills in the forms of npm's oidc-provider as `ann` would, from the address in its argument. It prints the redirect,
// and follows it unless it is given `elsewhere`.

async function main([start, where]) {
  const cookies = new Map();
  let url = new URL(start);
  let form;
  while (url.origin === new URL(start).origin) {
    const headers = { cookie: [...cookies.values()].join("; ") };
    const response = await fetch(url, { method: form ? "POST" : "GET", body: form, headers, redirect: "manual" });
    for (const cookie of response.headers.getSetCookie()) cookies.set(cookie.split("=")[0], cookie.split(";")[0]);

    const page = await response.text();
    if (response.status >= 400) throw new Error(page);
    const prompt = page.match(/name="prompt" value="(\w+)"/)?.[1];
    form = prompt && new URLSearchParams({ prompt, login: "ann", password: "any" });
    url = new URL(prompt ? page.match(/action="([^"]+)"/)[1] : response.headers.get("location"), url);
  }

  console.log(url.href);
  if (where !== "elsewhere") await fetch(url);
}

main(process.argv.slice(2));
