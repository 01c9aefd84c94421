//! `do-for-all-facts` and the other queries over sets of facts.

use rete_program::{Expr, FactQuery, Op};
use rete_value::diagnostic::Diagnostic;

use super::Lowering;
use super::expr::Scope;
use super::windows::usage;
use crate::syntax::Form;

/// The most facts in one set.
const MAX_MEMBERS: usize = 64;

impl Lowering {
    pub(super) fn fact_query(
        &mut self,
        query: FactQuery,
        form: &Form,
        scope: &mut Scope,
    ) -> Result<Expr, Diagnostic> {
        let wrong = || {
            usage(
                form,
                if query.has_actions() {
                    "((?f TEMPLATE...)...) TEST ACTION..."
                } else {
                    "((?f TEMPLATE...)...) TEST"
                },
            )
        };
        let Some((_, [members, test, actions @ ..])) = form.call() else { return Err(wrong()) };
        let members = members
            .list()
            .filter(|it| !it.is_empty() && (query.has_actions() || actions.is_empty()))
            .ok_or_else(wrong)?;
        if members.len() > MAX_MEMBERS {
            return Err(Diagnostic::new(
                form.head_span(),
                format!("a set may have {MAX_MEMBERS} facts"),
            )
            .help("nest two queries"));
        }
        let (mut names, mut templates) = (Vec::new(), Vec::new());
        for member in members {
            let Some([variable, kinds @ ..]) = member.list().filter(|it| it.len() > 1) else {
                return Err(wrong());
            };
            names.push(variable.variable().ok_or_else(wrong)?);
            let template = |kind: &Form| {
                let name = kind.symbol().ok_or_else(|| {
                    Diagnostic::new(kind.span, "expected the name of a template")
                        .help("write it out; it cannot be computed")
                })?;
                Ok(self.template_for(name, kind.span))
            };
            templates.push(kinds.iter().map(template).collect::<Result<_, Diagnostic>>()?);
        }
        let (first, args) = self.with_locals(&names, scope, |lowering, scope| {
            vec![lowering.expr(test, scope), lowering.loop_body(&[], actions, form.span, scope).1]
        });
        Ok(Expr::new(Op::FactQuery(query, first, templates), args, form.span))
    }
}
