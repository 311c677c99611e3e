// The same question, asked as the advice says: the list already has the numbers.
const { items } = await host.get("/items");
console.log("on hand:", items.reduce((sum, item) => sum + item.onHand, 0));
