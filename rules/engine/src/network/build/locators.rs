//! Builds what places the tokens of a memory in space.

use rete_expr::Side;
use rete_program::{Body, Expr, Place, Proximity, Shape};

use super::Builder;
use crate::network::names::Identity;
use crate::network::{Locator, MemoryId};

/// A locator, with what tells it from others: equal ones share their memory.
pub(super) struct Located {
    pub identity: Identity,
    locator: Locator,
}

impl Builder<'_> {
    /// Compiles one side of `near` for the current layout.
    pub(super) fn located(&self, near: &Proximity, side: usize) -> Located {
        let (&Proximity { metric, admits_faults, .. }, footprint) = (near, &near.sides[side]);
        let compiler = self.compiler(Side::Conditions);
        let by_cells = |expr: &Expr| {
            let mut expr = expr.clone();
            expr.change_places(&mut |place| {
                let cell = compiler.cell(*place);
                *place = Place { pattern: cell.register, column: cell.column };
            });
            Body { expr, locals: 0 }
        };
        let bodies: Vec<_> = footprint.exprs().map(by_cells).collect();
        let factors: Vec<_> = footprint.reach.iter().map(|(factor, _)| factor).collect();
        let side = match footprint.shape {
            Shape::Address(_) => "address ",
            Shape::Range(_) => "range ",
            _ => "",
        };
        let content = format!(
            "{side}{metric:?} {admits_faults} {factors:?} {}",
            self.content().tests(&bodies, None)
        );
        let reach = footprint.reach.iter().map(|(factor, term)| (*factor, compiler.value(term)));
        let shape = footprint.shape.map(|part| compiler.value(part));
        Located {
            identity: Identity::new("locator", &[], &content),
            locator: Locator { metric, admits_faults, shape, reach: reach.collect() },
        }
    }

    pub(super) fn locate(&mut self, memory: MemoryId, located: Option<Located>) {
        if let Some(Located { locator, .. }) = located {
            self.network.memories[memory as usize].locator =
                Some(self.network.locators.len() as u32);
            self.network.locators.push(locator);
        }
    }
}
