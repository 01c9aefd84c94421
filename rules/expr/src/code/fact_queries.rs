//! `do-for-all-facts` and its kin, which go through every set of facts in the order of their addresses.

use rete_program::{Expr, FactQuery, TemplateId};
use rete_value::{Value, functions};

use super::control::turn;
use super::{Code, Compiler, Context, Flow, Host};

/// The sets of one query.
struct Sets<H: Host> {
    /// The local of the first member.
    first: u32,
    templates: Vec<Vec<TemplateId>>,
    test: Code<H, bool>,
}

impl<H: Host> Sets<H> {
    /// The addresses of the first `count` members.
    fn members(&self, cx: &mut H::Context<'_>, count: usize) -> Vec<Value> {
        (self.first..).take(count).map(|local| cx.vm().local(local).clone()).collect()
    }

    fn are_in_memory(&self, cx: &mut H::Context<'_>, count: usize) -> bool {
        let vm = cx.vm();
        (self.first..).take(count).all(|local| matches!(vm.fact_at(vm.local(local)), Ok(Some(_))))
    }

    /// Calls `found` for each set that passes the test and begins with the members before `at`, for as long
    /// as that gives true. As in CLIPS, it meets the facts that are asserted meanwhile.
    fn search<'a>(
        &self,
        cx: &mut H::Context<'a>,
        at: usize,
        found: &mut dyn FnMut(&mut H::Context<'a>) -> Flow<bool>,
    ) -> Flow<bool> {
        let Some(templates) = self.templates.get(at) else {
            return if (self.test)(cx)? { found(cx) } else { Ok(true) };
        };
        for &template in templates {
            let mut last = 0;
            while let Some(address) = cx.vm().facts.next_address(template, last)
                && self.are_in_memory(cx, at)
            {
                cx.vm().spend_turn()?;
                cx.vm().set_local(self.first + at as u32, Value::address(address));
                if !self.search(cx, at + 1, found)? {
                    return Ok(false);
                }
                last = address;
            }
        }
        Ok(true)
    }

    /// The members of the first set, or of all, one set after the other.
    fn find(&self, cx: &mut H::Context<'_>, all: bool) -> Flow<Vec<Value>> {
        let mut members = Vec::new();
        self.search(cx, 0, &mut |cx| {
            members.extend(self.members(cx, self.templates.len()));
            Ok(all && members.len() <= rete_value::MAX_FIELDS)
        })?;
        Ok(members)
    }
}

impl<H: Host> Compiler<'_, H> {
    pub(super) fn fact_query(
        &self,
        query: FactQuery,
        first: u32,
        templates: &[Vec<TemplateId>],
        expr: &Expr,
    ) -> Code<H, Value> {
        // A test that is unknown, as in a condition, does not hold.
        let test = self.test(&expr.args[0]);
        let test: Code<H, bool> = Box::new(move |cx| Ok(cx.if_known(&test)? == Some(true)));
        let (sets, actions, span) = (
            Sets::<H> { first, templates: templates.to_vec(), test },
            self.value(&expr.args[1]),
            expr.span,
        );
        Box::new(move |cx| {
            let mut last = Value::FALSE;
            let mut act = |cx: &mut H::Context<'_>| {
                let result = turn::<H, _>(&actions, cx)?;
                let goes_on = result.is_some() && query != FactQuery::DoForFirst;
                last = result.unwrap_or(Value::VOID);
                Ok(goes_on)
            };
            if let FactQuery::DoForFirst | FactQuery::DoForAll = query {
                sets.search(cx, 0, &mut act)?;
                return Ok(last);
            }
            let members = sets.find(cx, !matches!(query, FactQuery::Any | FactQuery::FindFirst))?;
            let all = functions::collect(&members).map_err(|why| cx.vm().fail(span, why))?;
            match query {
                FactQuery::Any => return Ok((!members.is_empty()).into()),
                FactQuery::FindFirst | FactQuery::FindAll => return Ok(all),
                _ => {}
            }
            for set in members.chunks(sets.templates.len()) {
                (first..)
                    .zip(set)
                    .for_each(|(local, member)| cx.vm().set_local(local, member.clone()));
                if sets.are_in_memory(cx, set.len()) && !act(cx)? {
                    break;
                }
            }
            Ok(last)
        })
    }
}
