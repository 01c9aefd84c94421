//! The parts of CLIPS that are refused by name, each with its reason and its remedy.

use crate::diagnostic::{Diagnostic, Span};

/// Names, why they are refused, and what to do instead.
const REFUSED: [(&str, &str, &str); 9] = [
    (
        "open close read-number system load load* save bload bsave batch batch* rename \
         remove chdir load-facts save-facts bload-facts bsave-facts get-char put-char unget-char seek \
         tell rewind flush with-open-file dribble-on dribble-off operating-system set-locale fetch toss \
         print-region get-region constructs-to-c mem-used mem-requests release-mem exit",
        "rules cannot touch the host",
        "give data with --input, take results from printout or --emit, and stop with (halt)",
    ),
    (
        "timer local-time gm-time",
        "the wall clock would make runs differ",
        "use (now), the time of the current step",
    ),
    (
        "defclass definstances defmessage-handler make-instance unmake-instance modify-instance \
         duplicate-instance initialize-instance send instances instancep instance-existp instance-name \
         instance-namep instance-address instance-addressp instance-name-to-symbol symbol-to-instance-name \
         class find-instance find-all-instances do-for-instance do-for-all-instances \
         delayed-do-for-all-instances any-instancep",
        "there are no objects (COOL)",
        "use deftemplate and facts",
    ),
    ("defgeneric defmethod call-next-method", "there are no generic functions", "use deffunction"),
    (
        "set-current-module get-current-module",
        "names are looked up when the program is loaded",
        "write `MODULE::name`, and choose the rules that fire with `focus`",
    ),
    (
        "fact-index-to-fact timetag ppfact get-fact-list",
        "facts are not reached by their index",
        "bind an address with `?f <-`, or use `find-all-facts`",
    ),
    (
        "eval build assert-string str-assert check-syntax undefrule undeffacts undeftemplate undeffunction",
        "the program cannot change or grow while it runs",
        "write the code out, or call a function by name with funcall",
    ),
    (
        "watch unwatch matches",
        "it inspects the CLIPS environment",
        "remove it; `rete run --trace` shows firings and facts, and `rete why-not` counts matches",
    ),
    (
        "reset run clear refresh refresh-agenda agenda rules set-strategy get-strategy \
         set-salience-evaluation set-fact-duplication set-dynamic-constraint-checking set-reset-globals \
         set-sequence-operator-recognition setgen get-error clear-error set-error \
         deftemplate-slot-names deftemplate-slot-multip deftemplate-slot-types",
        "it controls or inspects the CLIPS environment, and here the meaning of a run is fixed",
        "remove it; order rules with salience",
    ),
];

/// The error for using `name`, if it is refused.
pub fn refusal(name: &str, span: Span) -> Option<Diagnostic> {
    let (_, why, help) =
        REFUSED.iter().find(|(names, ..)| names.split(' ').any(|known| known == name))?;
    Some(Diagnostic::new(span, format!("`{name}` is not supported: {why}")).help(*help))
}
