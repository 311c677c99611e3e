console.log(`six times seven is ${6 * 7}`);
