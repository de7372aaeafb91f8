// Keeps a page current, and adds a few conveniences. The console renders all HTML; this file only moves it into place.
//
// data-live     This part is taken from a new copy of the page, again and again.
// data-version  Of a live part: it is left alone for as long as the new copy has the same version.
// data-busy     Something is under way, so the page is refreshed more often.
// data-source   This part is taken once from the page at that address.
// data-retry    The page is an error, and is loaded again once it no longer is one.
// data-filter   This form filters the page as it is typed in.
// data-copy     This button copies the text of the element with that id.

const PAUSE_MS = 1500;
const BUSY_PAUSE_MS = 250;
const TYPING_PAUSE_MS = 120;
/** Longer than the console waits for a node. */
const PATIENCE_MS = 12_000;

let isPaused = false;
let timer = 0;
/** Counts refreshes, so that a slow answer cannot replace a newer one. */
let latest = 0;

/**
 * @param {string} address
 * @param {string[]} parts
 * @returns {Promise<{page: Document, status: number}>}
 */
async function load(address, parts) {
  const headers = { "Console-Refresh": parts.join(" ") };
  const response = await fetch(address, { headers, signal: AbortSignal.timeout(PATIENCE_MS) });
  return { page: new DOMParser().parseFromString(await response.text(), "text/html"), status: response.status };
}

/**
 * Makes an element equal to another by changing only what differs, so that focus and scrolling survive.
 * @param {Element} element
 * @param {Element} model
 */
function patch(element, model) {
  for (const name of element.getAttributeNames()) {
    if (!model.hasAttribute(name) && name !== "open") element.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (element.getAttribute(name) !== value) element.setAttribute(name, value);
  }

  const children = [...element.childNodes];
  const models = [...model.childNodes];
  for (const [index, next] of models.entries()) {
    const child = children[index];
    if (!child) element.append(next);
    else if (child.nodeName !== next.nodeName) child.replaceWith(next);
    else if (child instanceof Element && next instanceof Element) patch(child, next);
    else if (child.nodeValue !== next.nodeValue) child.nodeValue = next.nodeValue;
  }
  for (const extra of children.slice(models.length)) extra.remove();
}

/**
 * Text that is being selected must not change.
 * @param {Element} part
 */
function holdsSelection(part) {
  const selection = document.getSelection();
  return selection !== null && !selection.isCollapsed && selection.containsNode(part, true);
}

async function refresh() {
  const number = ++latest;
  const parts = [...document.querySelectorAll("[data-live]")];
  const names = parts.flatMap((part) => [part.id, part.getAttribute("data-version") ?? []].flat());
  const answer = await load(location.href, names).catch(() => null);
  if (number !== latest) return;

  const isOffline = answer === null || answer.status === 401;
  document.getElementById("offline")?.toggleAttribute("hidden", !isOffline);
  document.body.classList.toggle("offline", isOffline);
  if (isOffline) return;

  if (document.querySelector("[data-retry]")) {
    if (answer.status === 200) location.reload();
    return;
  }
  for (const part of parts) {
    const model = answer.page.getElementById(part.id);
    const version = part.getAttribute("data-version");
    const isCurrent = version !== null && version === model?.getAttribute("data-version");
    if (model && !isCurrent && !holdsSelection(part)) patch(part, model);
  }
  void loadSources();
}

async function loadSources() {
  for (const part of document.querySelectorAll("[data-source]")) {
    const address = part.getAttribute("data-source") ?? "";
    part.removeAttribute("data-source");
    const answer = await load(address, [part.id]).catch(() => null);
    const model = answer?.page.getElementById(part.id);
    if (model) patch(part, model);
  }
}

/** @param {number} [pause] */
function schedule(pause = document.querySelector("[data-busy]") ? BUSY_PAUSE_MS : PAUSE_MS) {
  clearTimeout(timer);
  timer = window.setTimeout(async () => {
    if (!document.hidden) await refresh();
    if (!isPaused) schedule();
  }, pause);
}

/** @param {HTMLFormElement} form */
function filter(form) {
  const query = new URLSearchParams();
  for (const [name, value] of new FormData(form)) {
    if (typeof value === "string" && value !== "") query.set(name, value);
  }
  history.replaceState(null, "", query.size > 0 ? `?${query}` : location.pathname);
  schedule(TYPING_PAUSE_MS);
}

/** @param {HTMLElement} button */
async function copy(button) {
  const source = document.getElementById(button.dataset.copy ?? "");
  if (!source) return;
  try {
    await navigator.clipboard.writeText(source.textContent ?? "");
    button.textContent = "Copied";
  } catch {
    // A browser lends its clipboard only to pages on loopback or with TLS.
    document.getSelection()?.selectAllChildren(source);
    button.textContent = "Press Ctrl+C";
  }
}

/** @param {HTMLElement} button */
function togglePause(button) {
  isPaused = !isPaused;
  button.setAttribute("aria-pressed", String(isPaused));
  if (isPaused) {
    clearTimeout(timer);
    latest++;
  } else {
    schedule(0);
  }
}

document.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLElement)) return;
  if (target.id === "pause") togglePause(target);
  if (target.dataset.copy) void copy(target);
});

document.addEventListener("input", ({ target }) => {
  const form = target instanceof Element ? target.closest("form") : null;
  if (form?.hasAttribute("data-filter")) filter(form);
});

document.addEventListener("keydown", (event) => {
  const field = event.target instanceof Element ? event.target.closest("input, textarea, select") : null;
  if (field && event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    field.closest("form")?.requestSubmit();
  }

  const search = document.querySelector("input[type=search]");
  if (!field && event.key === "/" && search instanceof HTMLElement) {
    event.preventDefault();
    search.focus();
  }
});

if (document.querySelector("[data-live]")) {
  document.addEventListener("visibilitychange", () => {
    if (!isPaused) schedule(0);
  });
  document.getElementById("pause")?.removeAttribute("hidden");
  void loadSources();
  schedule();
}
