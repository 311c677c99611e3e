// Keeps the pole up, and the cart near the middle. KX and KV are put in front of this script.
let state = await host.get("/state");
while (!state.done) {
  const { x, v, angle, spin } = state;
  state = await host.post("/push", 40 * angle + 5 * spin + KX * x + KV * v);
}
