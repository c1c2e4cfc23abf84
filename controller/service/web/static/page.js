// The service's page, put together: it asks for the status, and passes on what the user changes.

import { call } from "./api.js";
import { buildControls, listenToControls, showControls } from "./controls.js";
import { $, tell, write } from "./dom.js";
import { drawFigures } from "./plots.js";
import { buildSchedules, showSchedules } from "./schedules.js";
import { showSilence, showStatus } from "./status.js";
import { showTimeline } from "./timeline.js";
import { listenForTokens, showLock, unlock } from "./unlock.js";
import { standing } from "./words.js";

let rig = null;
let answering = false;
let sent = 0;
let shown = 0; // so that a status asked for before a change does not undo it on the page

/** Ask for a change, once: one that is refused is never made later. Tells the user `answer(status)`. */
async function change(path, body, answer) {
  try {
    const status = await call(path, body);
    shown = ++sent;
    if (rig) show(status);
    tell(...answer(status));
    return true;
  } catch (error) {
    // Unless the service has refused it, the change may or may not be made.
    const what = error.status < 500 ? (path === "stop" ? "NOT STOPPED" : "Not done") : "NOT CONFIRMED";
    if (error.status === 401) {
      showLock(rig?.run);
      $("token").focus();
    }
    tell(
      `${what}: ${error.status === 401 ? "unlock the page first" : error.status ? error.message : "the service does not answer"}.`,
      "bad",
    );
    return false;
  }
}

function show(status) {
  showLock(rig.run);
  showStatus(status, rig, clear);
  showControls(status);
  showSchedules(status);
  showTimeline(status, rig);
}

const clear = () =>
  change("clear", {}, (status) => [`Cleared. ${standing(status)[2]}`, status.healthy ? "good" : "bad"]);

async function poll() {
  try {
    if (!answering) {
      await unlock();
      rig = await call("rig"); // the service may have come back with another
      write($("name"), rig.name);
      buildControls(rig, change);
      buildSchedules(rig, change);
    }
    const order = ++sent;
    const status = await call("status");
    $("content").hidden = false;
    if (order > shown) show(status);
    if (!answering) drawLearning();
    answering = true;
  } catch (error) {
    answering = false;
    showSilence(rig, error.status === 401);
    if (error.status === 401) showLock(null);
  }
}

async function drawLearning() {
  const answer = rig && !document.hidden && (await call("charts/learning").catch(() => null)); // the status says what is wrong
  if (answer) await drawFigures($("learning"), answer.figures);
}

function repeat(work, milliseconds) {
  work().finally(() => setTimeout(repeat, milliseconds, work, milliseconds));
}

listenToControls(change);
listenForTokens(poll);
repeat(poll, 500);
repeat(drawLearning, 5000);
