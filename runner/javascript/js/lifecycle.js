// When a script is over, and whether it failed.
(loadline) => {
  // The code that Node uses for the same mistake.
  const UNSETTLED_AWAIT = 13;
  const unhandled = new Map();
  let settled = false;

  loadline.crash = (reason) => {
    loadline.error("Uncaught", reason);
    loadline.exit(1);
  };

  loadline.rejected = (promise, reason, handled) => {
    if (handled) unhandled.delete(promise);
    else unhandled.set(promise, reason);
  };

  loadline.watch = async (script) => {
    await script;
    settled = true;
  };

  loadline.endTurn = () => {
    for (const reason of unhandled.values()) throw reason;
    if (loadline.hasCalls() || loadline.hasTimers()) return;
    if (settled) loadline.finish();
    loadline.error("The script awaits a promise that nothing can settle");
    loadline.exit(UNSETTLED_AWAIT);
  };
};
