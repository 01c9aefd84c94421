package bench;

import static org.drools.model.PatternDSL.*;

import java.io.IOException;
import java.nio.file.Path;
import java.util.*;
import org.drools.model.*;
import org.drools.model.impl.ModelImpl;

/** The rules of orders.clp. */
public final class Orders extends Workload {
    public static final class Order extends Event {
        final int id, customer, cents;
        Order(Csv c) { super(c.integer()); id = c.integer(); customer = c.integer(); cents = c.integer(); }
        int lifetime() { return 900; }
    }
    public static final class Payment extends Event {
        final int order, customer;
        Payment(Csv c) { super(c.integer()); order = c.integer(); customer = c.integer(); }
        int lifetime() { return 60; }
    }
    public static final class Unpaid {
        final int order, customer, cents;
        Unpaid(Order o) { order = o.id; customer = o.customer; cents = o.cents; }
    }
    public enum Tier { BASIC, GOLD, BLOCKED }
    /** The getters name the properties for property reactivity. */
    public static final class Account {
        final int customer; long spent; int missed; Tier tier = Tier.BASIC;
        Account(int customer) { this.customer = customer; }
        public int getCustomer() { return customer; }
        public long getSpent() { return spent; }
        public int getMissed() { return missed; }
        public Tier getTier() { return tier; }
    }

    boolean firesOnExpiry() { return true; }
    boolean direct() { return false; }

    void rules(ModelImpl model, Path dir) {
        Variable<Order> order = declarationOf(Order.class, "order");
        Variable<Payment> payment = declarationOf(Payment.class, "payment");
        Variable<Unpaid> unpaid = declarationOf(Unpaid.class, "unpaid");
        DomainClassMetadata properties = new DomainClassMetadata() {
            final List<String> names = List.of("customer", "missed", "spent", "tier"); // sorted, as Drools has them
            public Class<?> getDomainClass() { return Account.class; }
            public int getPropertiesSize() { return names.size(); }
            public int getPropertyIndex(String name) { return names.indexOf(name); }
        };
        Variable<Account> account = declarationOf(Account.class, properties, "account");
        BitMask spent = BitMask.getPatternMask(properties, "spent"),
            missed = BitMask.getPatternMask(properties, "missed"),
            tier = BitMask.getPatternMask(properties, "tier");

        model.addRule(rule("open-account").attribute(Rule.Attribute.SALIENCE, 20).build(
            pattern(order),
            not(pattern(account).expr("a1", order, (a, o) -> a.customer == o.customer,
                eq(int.class, 0, a -> a.customer, o -> o.customer), reactOn("customer"))),
            on(order).execute((d, o) -> d.insert(new Account(o.customer)))));

        model.addRule(rule("bill").attribute(Rule.Attribute.SALIENCE, 10).build(
            pattern(order),
            on(order).execute((d, o) -> d.insert(new Unpaid(o)))));

        model.addRule(rule("settle").build(
            pattern(unpaid),
            pattern(payment).expr("b1", unpaid, (p, u) -> p.order == u.order,
                eq(int.class, 0, p -> p.order, u -> u.order))
                .expr("b2", unpaid, (p, u) -> p.customer == u.customer),
            pattern(account).expr("b3", unpaid, (a, u) -> a.customer == u.customer,
                eq(int.class, 0, a -> a.customer, u -> u.customer), reactOn("customer")),
            on(unpaid, account).execute((d, u, a) -> { d.delete(u); a.spent += u.cents; d.update(a, spent); })));

        model.addRule(rule("overdue").build(
            pattern(unpaid),
            not(pattern(order).expr("c1", unpaid, (o, u) -> o.id == u.order, eq(int.class, 0, o -> o.id, u -> u.order))
                .expr("c2", unpaid, (o, u) -> o.customer == u.customer)),
            pattern(account).expr("c3", unpaid, (a, u) -> a.customer == u.customer,
                eq(int.class, 0, a -> a.customer, u -> u.customer), reactOn("customer")),
            on(unpaid, account).execute((d, u, a) -> {
                d.delete(u); a.missed++; d.update(a, missed); out.println("overdue " + u.order);
            })));

        model.addRule(rule("promote").attribute(Rule.Attribute.SALIENCE, -10).build(
            pattern(account).expr("d1", a -> a.tier == Tier.BASIC && a.missed == 0 && a.spent > 100000,
                reactOn("tier", "missed", "spent")),
            on(account).execute((d, a) -> {
                a.tier = Tier.GOLD; d.update(a, tier); out.println("gold " + a.customer + " " + a.spent);
            })));

        model.addRule(rule("block").attribute(Rule.Attribute.SALIENCE, -10).build(
            pattern(account).expr("e1", a -> a.tier != Tier.BLOCKED && a.missed >= 3, reactOn("tier", "missed")),
            on(account).execute((d, a) -> {
                a.tier = Tier.BLOCKED; d.update(a, tier); out.println("blocked " + a.customer);
            })));
    }

    void feed(Path dir) throws IOException {
        Csv orders = new Csv(dir, "Order"), payments = new Csv(dir, "Payment");
        run(() -> orders.row() ? new Order(orders) : null, () -> payments.row() ? new Payment(payments) : null);
    }
}
