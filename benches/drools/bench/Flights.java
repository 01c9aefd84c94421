package bench;

import static bench.Csv.NIL;
import static org.drools.model.PatternDSL.*;

import java.io.IOException;
import java.nio.file.Path;
import java.util.*;
import org.drools.model.Variable;
import org.drools.model.impl.ModelImpl;

/** The rules of examples/flights. */
public final class Flights extends Workload {
    public static final class Plane {
        final String tail; final int year, seats;
        Plane(Csv c) { tail = c.text(); year = c.integer(); seats = c.integer(); }
    }
    public static final class Weather extends Event {
        final int hour; final String origin; final double wind, visib;
        Weather(Csv c) { super(c.integer()); hour = (int) at; origin = c.text(); wind = c.real(); visib = c.real(); }
        int lifetime() { return 3600; }
    }
    public static final class Flight extends Event {
        final int hour, number, dep, arr; final String carrier, tail, origin, dest;
        Flight(Csv c) {
            super(c.integer()); hour = (int) at; carrier = c.text(); number = c.integer(); tail = c.text();
            origin = c.text(); dest = c.text(); dep = c.integer(); arr = c.integer();
        }
        int lifetime() { return 86400; }
    }

    void rules(ModelImpl model, Path dir) {
        Variable<Flight> f1 = declarationOf(Flight.class, "f1"), f2 = declarationOf(Flight.class, "f2");
        Variable<Weather> weather = declarationOf(Weather.class, "weather");
        Variable<Plane> plane = declarationOf(Plane.class, "plane");

        model.addRule(rule("knock-on-delay").build(
            pattern(f1).expr("a1", f -> f.arr > 60 && f.tail != null),
            pattern(f2).expr("a2", f -> f.dep > 30)
                .expr("a3", f1, (b, a) -> a.tail.equals(b.tail), eq(String.class, 0, b -> b.tail, a -> a.tail))
                .expr("a4", f1, (b, a) -> b.hour > a.hour),
            on(f1, f2).execute((a, b) -> out.println(
                "knock-on " + a.tail + " " + b.carrier + b.number + " " + b.hour + " " + a.arr + " " + b.dep))));

        model.addRule(rule("cancelled-in-bad-weather").build(
            pattern(f1).expr("b1", f -> f.dep == NIL),
            pattern(weather).expr("b2", w -> !Double.isNaN(w.visib) && !Double.isNaN(w.wind)
                && (w.visib < 1 || w.wind > 25))
                .expr("b3", f1, (w, f) -> w.origin.equals(f.origin), eq(String.class, 0, w -> w.origin, f -> f.origin))
                .expr("b4", f1, (w, f) -> w.hour == f.hour, eq(int.class, 1, w -> w.hour, f -> f.hour)),
            on(f1).execute(f -> out.println("weather " + f.origin + " " + f.carrier + f.number + " " + f.hour))));

        model.addRule(rule("old-plane-late").build(
            pattern(f1).expr("very-late", f -> f.dep > 120),
            pattern(plane).expr("c1", p -> p.year != NIL && p.year < 1990)
                .expr("c2", f1, (p, f) -> p.tail.equals(f.tail), eq(String.class, 0, p -> p.tail, f -> f.tail)),
            on(f1, plane).execute((f, p) -> out.println("old " + f.tail + " " + p.year + " " + f.hour + " " + f.dep))));

        model.addRule(rule("unknown-plane-late").build(
            pattern(f1).expr("very-late", f -> f.dep > 120).expr("d1", f -> f.tail != null),
            not(pattern(plane).expr("d2", f1, (p, f) -> p.tail.equals(f.tail),
                eq(String.class, 0, p -> p.tail, f -> f.tail))),
            on(f1).execute(f -> out.println("unregistered " + f.tail + " " + f.hour))));

        model.addRule(rule("rival-was-faster").build(
            pattern(f1).expr("e1", f -> f.arr > 90),
            pattern(f2).expr("e2", f -> f.arr != NIL && f.arr <= 0)
                .expr("e3", f1, (b, a) -> b.origin.equals(a.origin), eq(String.class, 1, b -> b.origin, a -> a.origin))
                .expr("e4", f1, (b, a) -> b.dest.equals(a.dest), eq(String.class, 2, b -> b.dest, a -> a.dest))
                .expr("e5", f1, (b, a) -> b.hour == a.hour, eq(int.class, 3, b -> b.hour, a -> a.hour))
                .expr("e6", f1, (b, a) -> !b.carrier.equals(a.carrier)),
            on(f1, f2).execute((a, b) -> out.println(
                "rival " + a.origin + "-" + a.dest + " " + a.hour + " " + a.carrier + " " + b.carrier))));
    }

    void feed(Path dir) throws IOException {
        for (Csv c = new Csv(dir, "Plane"); c.row();) load(new Plane(c));
        Csv weather = new Csv(dir, "Weather"), flights = new Csv(dir, "Flight");
        run(() -> weather.row() ? new Weather(weather) : null, () -> flights.row() ? new Flight(flights) : null);
    }
}
