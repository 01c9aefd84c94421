//! The rules of `benches/orders.clp`, given that the ids of orders are unique and that no payment
//! comes before its order.

use std::io::{self, Write};
use std::path::Path;

use crate::hash::Map;
use crate::{Out, csv};

/// The seconds after which an order expires.
const TERM: i32 = 900;

struct Order {
    at: i32,
    id: i32,
    customer: i32,
    cents: i32,
}

struct Payment {
    at: i32,
    order: i32,
    customer: i32,
}

#[derive(Default)]
struct Account {
    spent: i64,
    missed: u32,
    gold: bool,
}

pub fn run(folder: &Path, out: &mut Out) -> io::Result<()> {
    let orders = csv::rows(folder, "Order", |row| Order {
        at: row.int(),
        id: row.int(),
        customer: row.int(),
        cents: row.int(),
    })?;
    let payments = csv::rows(folder, "Payment", |row| Payment {
        at: row.int(),
        order: row.int(),
        customer: row.int(),
    })?;

    // The cents that are due, by order and customer.
    let mut unpaid: Map<(i32, i32), i32> = Map::default();
    let mut accounts: Map<i32, Account> = Map::default();
    let (mut placed, mut paid, mut expired) = (0, 0, 0);
    while placed < orders.len() || paid < payments.len() {
        let order_at = orders.get(placed).map_or(i32::MAX, |it| it.at);
        let now = order_at.min(payments.get(paid).map_or(i32::MAX, |it| it.at));
        while expired < placed && orders[expired].at + TERM <= now {
            let Order { id, customer, .. } = orders[expired];
            expired += 1;
            if unpaid.remove(&(id, customer)).is_some() {
                let account = accounts.entry(customer).or_default();
                account.missed += 1;
                writeln!(out, "overdue {id}")?;
                if account.missed == 3 {
                    writeln!(out, "blocked {customer}")?;
                }
            }
        }
        if order_at == now {
            let Order { id, customer, cents, .. } = orders[placed];
            placed += 1;
            unpaid.insert((id, customer), cents);
        } else {
            let Payment { order, customer, .. } = payments[paid];
            paid += 1;
            let Some(cents) = unpaid.remove(&(order, customer)) else { continue };
            let account = accounts.entry(customer).or_default();
            account.spent += i64::from(cents);
            if !account.gold && account.missed == 0 && account.spent > 100_000 {
                account.gold = true;
                writeln!(out, "gold {customer} {}", account.spent)?;
            }
        }
    }
    Ok(())
}
