// The page holds the beam unless a fresh update says otherwise. Names from outside are only ever set as text.
import { clear, diverging, paint } from "./pictures.js";
import { drawTraces } from "./traces.js";

const SILENT_MS = 700;
const TRACE_PERIOD_MS = 400;
const FAILURE_LINGERS_S = 3;
const byId = (id) => document.getElementById(id);

let update = null;
let madeAt = -Infinity; // When the console made `update`, by this page's clock.
let leastDelay = Infinity;
let samples = [];
let lastSampleAt = 0;
let kv = null;
let isMarked = false;
let slices = null;
let drawn = "";

function setText(id, text, small = "") {
  const element = byId(id);
  if (element.textContent === text + small) return;
  element.replaceChildren(text, ...(small ? [Object.assign(document.createElement("small"), { textContent: small })] : []));
}

function paintTracker(marked) {
  isMarked = marked;
  if (kv) {
    const pen = paint(byId("kv"), kv.view.frame);
    if (marked) pen.target(kv.view.target_pixel, kv.outline);
    for (const id of ["seen", "fitted"]) kv.view[id] ? paint(byId(id), kv.view[id]) : clear(byId(id));
  }
  slices?.forEach((slice, at) => {
    const pen = paint(byId(at ? "sagittal" : "coronal"), slice.image);
    if (marked) pen.target(slice.target, slice.outline);
  });
}

function paintPortal(view) {
  if (!view) return ["portal", "deviation"].forEach((id) => clear(byId(id)));
  paint(byId("portal"), view.measured);
  view.boxes.forEach(paint(byId("deviation"), view.deviation, diverging).box);
  setText("deviation-caption", `Blue −${view.range_percent}%, orange +${view.range_percent}%`);
}

function showPortal(portal) {
  const { status, latest, failure } = portal ?? {};
  const isLive = status && status.state !== "feed_lost" && latest;
  let title = { pass: "✓ PASS", fail: "✕ FAIL", rejected: "? REJECTED" }[latest?.verdict];
  if (!status) title = portal?.was_seen ? "? NOT ANSWERING" : "Not connected";
  else if (status.state === "feed_lost") title = "? FEED STOPPED";
  else if (!latest) title = "Waiting";
  const age = latest?.age_s > 1 ? `${Math.round(latest.age_s)} s ago: ` : "";
  byId("verdict").className = isLive ? latest.verdict : "";
  byId("portal-panel").classList.toggle("stale", !isLive);
  setText("verdict-title", title);
  setText("verdict-words", latest ? `${age}Frame ${latest.seq ?? "?"}. ${latest.words.replace(/^[A-Z]+\.? ?/, "")}` : "");
  setText("verdict-earlier", failure && latest.verdict !== "fail" ? `Frame ${failure.seq} failed ${Math.round(failure.age_s)} s ago.` : "");
}

function showBanner(kind, title, reason) {
  byId("banner").className = kind;
  setText("banner-title", title);
  setText("banner-reason", reason);
}

// A failure lingers, so that one cine frame is long enough to read.
const isFailing = ({ status, latest, failure }) => failure?.age_s < FAILURE_LINGERS_S || (status && latest?.verdict === "fail");

function show() {
  const age = performance.now() - madeAt;
  const tracker = age < SILENT_MS ? update.tracker : null;
  const track = tracker && age < tracker.valid_ms ? tracker.track : null;
  const isHeld = !track || tracker.hold;
  const words = !tracker ? "This page has lost the console; reconnecting" : tracker.words || "Results have stopped";
  if (isHeld) showBanner("hold", "✕ BEAM HOLD", words);
  else if (isFailing(update.portal)) showBanner("warning", "! CHECK DELIVERY", "The target is tracked, but the portal check failed");
  else showBanner("", "✓ BEAM ALLOWED", "The target is being tracked");
  setText("state", track?.state ?? (tracker?.status ? "no feed" : "offline"));
  setText("gantry", track?.gantry_deg == null ? "–" : `${(((track.gantry_deg % 360) + 360) % 360).toFixed(0)}°`);
  const position = track?.target_iec_mm;
  ["x", "y", "z"].forEach((id, axis) => {
    if (position) setText(id, (position[axis] < 0 ? "−" : "+") + Math.abs(position[axis]).toFixed(1), ` ± ${(2 * track.sigma_iec_mm[axis]).toFixed(1)}`);
    else setText(id, "–");
  });
  const worst = Math.max(0, ...samples.slice(-100).map((sample) => sample.compute_ms));
  track ? setText("latency", (track.compute_us / 1000).toFixed(1), ` (${worst.toFixed(1)})`) : setText("latency", "–");
  setText("skipped", tracker?.status ? String(tracker.skipped) : "–");
  setText("fit-caption", track?.residual == null ? "Model's fit" : `Model's fit, residual ${track.residual.toFixed(2)}`);
  setText("target", update?.target ? `around ${update.target}` : "");
  const status = tracker?.status;
  const recording = { off: "not recording", on: "recording", behind: "RECORDING IS BEHIND", failed: "RECORDING HAS FAILED" }[status?.recording];
  setText("details", status ? [recording, `model ${status.model_id}`, status.estimator, `stream ${track?.stream ?? "–"}`].join(" · ") : "");
  byId("kv-panel").classList.toggle("stale", !(track && kv && update.kv_age_s < 1));
  const anatomy = { none: "Start the console with --model to see the anatomy", other: "The tracker runs another model" }[update?.anatomy];
  byId("ct-panel").dataset.stale = anatomy ?? "No position";
  byId("ct-panel").classList.toggle("stale", Boolean(anatomy) || !position || !slices);
  if (isMarked !== Boolean(position)) paintTracker(Boolean(position));
  showPortal(tracker ? update.portal : { was_seen: update?.portal.was_seen });
}

function receive(event) {
  const now = performance.now();
  update = JSON.parse(event.data);
  // An update that sat in a buffer is as old as it was delayed.
  leastDelay = Math.min(leastDelay + 0.02, now - update.sent_ms);
  madeAt = update.sent_ms + leastDelay;
  const [first, last] = [update.samples[0], update.samples.at(-1)];
  if (first) {
    if (last.n !== samples.at(-1)?.n) lastSampleAt = now;
    samples = [...samples.filter((old) => old.n < first.n && old.stream === last.stream).slice(-1000), ...update.samples];
  }
  if ("kv_pictures" in update) kv = update.kv_pictures;
  if ("slices_pictures" in update) slices = update.slices_pictures?.[1];
  if ("kv_pictures" in update || "slices_pictures" in update) paintTracker(isMarked);
  if ("portal_pictures" in update) paintPortal(update.portal_pictures);
  show();
}

function connect() {
  const source = new EventSource("events");
  source.onopen = () => ([leastDelay, samples] = [Infinity, []]);
  source.onmessage = receive;
  source.onerror = () => {
    source.close();
    madeAt = -Infinity;
    setTimeout(connect, 500);
  };
}

connect();
setInterval(show, 50);
setInterval(() => {
  // The traces scroll on through silence, so that the last position does not stay at "now".
  const silentS = Math.min((performance.now() - lastSampleAt) / 1000, 31);
  const key = `${samples.at(-1)?.n} ${silentS}`;
  if (key !== drawn) drawTraces(byId("traces"), samples, update?.tracker.status, silentS > 0.5 ? silentS : 0);
  drawn = key;
}, TRACE_PERIOD_MS);
