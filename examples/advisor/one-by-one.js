// How much stock is there in all? List the items, then fetch each one.
const { items } = await host.get("/items");
const details = await Promise.all(items.map(({ id }) => host.get(`/items/${id}`)));
console.log("on hand:", details.reduce((sum, item) => sum + item.onHand, 0));
