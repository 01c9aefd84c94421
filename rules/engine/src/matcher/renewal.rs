//! Replaces all facts of a template in one step. Those that come again stay, and so fire nothing anew.

use hashbrown::HashSet;
use rete_program::TemplateId;

use super::Engine;

pub(crate) struct Renewal {
    /// The serial of the last fact that entered before this step's.
    last_old: u64,
    /// The serials of the old facts that have come again.
    spared: HashSet<u64>,
}

impl Engine<'_> {
    fn renewal(&mut self) -> &mut Renewal {
        let last_old = self.vm.facts.last_serial;
        self.work.renewal.get_or_insert_with(|| Renewal { last_old, spared: HashSet::new() })
    }

    /// Asserts the fact on the stack.
    #[cold]
    pub(crate) fn renew(&mut self, template: TemplateId) {
        let equal = self.find_equal(template, true).map(|fact| self.vm.facts[fact].serial);
        self.renewal().spared.extend(equal);
        self.enter(template, 0, true, None);
    }

    /// Retracts the facts that have not been renewed, oldest first.
    #[cold]
    pub(crate) fn sweep(&mut self, template: TemplateId) {
        let last_old = self.renewal().last_old;
        let all = self.vm.facts.by_arrival(|it| it == template);
        let serials = Vec::from_iter(all.iter().map(|&fact| self.vm.facts[fact].serial));
        for (fact, serial) in all.into_iter().zip(serials).filter(|it| it.1 <= last_old) {
            // It may have lost its logical support with one before it.
            if self.vm.facts[fact].serial == serial && !self.renewal().spared.contains(&serial) {
                self.retract_fact(fact);
            }
        }
    }
}
