// Unlocking the controls. A token counts once the service has accepted it, and a bad one never replaces a good one.

import { access, tryToken } from "./api.js";
import { $, tell, write } from "./dom.js";

let linked = null; // the token in the page's address, until the service has judged it

/** Try the address's token, and else the remembered one. Throws if the service does not answer. */
export async function unlock() {
  if (location.hash.startsWith("#token=")) {
    linked = location.hash;
    history.replaceState(null, "", location.pathname);
  }
  const accepted = linked && (await tryToken(linked));
  if (!accepted && !(await tryToken(localStorage.getItem("token") ?? "")) && linked) {
    tell("The link does not hold this run's token. Was it cut short?", "bad");
  }
  linked = null;
}

/** With no `run`, the service is private, and does not say where its run is. */
export function showLock(run) {
  const locked = !access.token;
  $("unlock").hidden = !locked;
  for (const controls of document.querySelectorAll("fieldset")) controls.disabled = locked;
  $("stop").ariaDisabled = locked; // it can still be pressed, and then says what to do
  write($("locked"), run ? "View only." : "This service is private.");
  const folder = run ?? "<the run's folder>";
  write($("token-file"), `${folder}/token`);
  write($("link-command"), `qloop ctl ${/^[\w/.:\\-]*$/.test(run ?? "") ? folder : shellWord(run)} link`);
}

const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export function listenForTokens(unlocked) {
  addEventListener("hashchange", () => unlock().then(unlocked, () => {})); // the next answer tries it again
  $("unlock").onsubmit = async (event) => {
    event.preventDefault();
    const accepted = await tryToken($("token").value).catch(() => null);
    if (accepted === null) return tell("Still locked: the service does not answer.", "bad");
    $("token").value = "";
    if (!accepted) return tell("That is not this run's token.", "bad");
    await unlocked();
    $("controls").focus(); // and not a button, which a stray key would press
    tell("Unlocked.", "good");
  };
}
