//! The dynamic defaults of input facts.

use rete_expr::Standalone;
use rete_program::{Effects, SlotDefault, TemplateId};
use rete_value::Value;
use rete_value::time::Stamp;

use crate::plan::Plan;

/// Gives the void slots of `row` their dynamic defaults, at `time` unless it has its own. `number`
/// tells records apart.
#[cold]
pub(crate) fn fill_defaults(
    plan: &Plan,
    id: TemplateId,
    row: &mut [Value],
    time: i64,
    number: u64,
) -> Result<(), String> {
    let (program, mut evaluator) =
        (&plan.program, Standalone::new(&plan.program, plan.spec.budget));
    let template = program.template(id);
    let own_time = template.timing.and_then(|timing| template.time_of(&timing, row).ok());
    let stamp = Stamp::input(own_time.unwrap_or(time), 0);
    for (index, cell) in row.iter_mut().enumerate().filter(|(_, cell)| cell.is_void()) {
        let slot = program.template(id).slots.get(index).ok_or("a field has no value")?;
        match &slot.default {
            SlotDefault::Dynamic(body)
                if !Effects::of(program, &body.expr).uses_bound_global(program) => {}
            _ => {
                return Err(format!(
                    "slot `{}` must be given: its default uses a global that changes, which input cannot; `(gensym)` makes identifiers anywhere",
                    slot.name
                ));
            }
        }
        let (routine, seed) =
            (&plan.functions.pure().defaults[&(id, index as u32)], number << 16 | index as u64);
        let value = evaluator.run(program, plan.functions.pure(), routine, stamp, seed);
        *cell = slot
            .fit(value.map_err(|(_, why)| {
                format!("the default of slot `{}` failed: {why}", slot.name)
            })?)?;
    }
    Ok(())
}
