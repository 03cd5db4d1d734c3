-- The SQLite workload: load, index, join, update and report on @rows orders.
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer TEXT, note TEXT, items TEXT);
WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < @rows)
INSERT INTO orders
SELECT n, 'customer ' || (n * 7919 % 5000), printf('%.*c', n * 31 % 300, 'x'),
       json_array(json_object('part', 'p' || n % 977, 'price', n % 89), json_object('part', 'p' || n % 13, 'price', 7))
FROM numbers;
CREATE INDEX by_customer ON orders (customer);

CREATE TABLE items AS
SELECT orders.id, value ->> 'part' AS part, value ->> 'price' AS price FROM orders, json_each(items);
SELECT count(*), sum(length(parts))
FROM (SELECT group_concat(DISTINCT upper(part)) AS parts FROM items JOIN orders USING (id) GROUP BY customer);

UPDATE orders SET note = replace(note, 'xxxx', 'fragile') WHERE id % 3 = 0;
DELETE FROM orders WHERE id % 5 = 0;
SELECT sum(length(note) * place) FROM (SELECT note, rank() OVER (PARTITION BY customer ORDER BY id) AS place FROM orders);
