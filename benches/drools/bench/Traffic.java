package bench;

import static org.drools.model.PatternDSL.*;

import java.io.IOException;
import java.nio.file.Path;
import java.util.*;
import org.drools.model.Variable;
import org.drools.model.impl.ModelImpl;

/** The rules of examples/traffic. */
public final class Traffic extends Workload {
    public static final class Camera {
        final int id, next; final String road; final double km;
        Camera(Csv c) { id = c.integer(); road = c.text().intern(); km = c.real(); next = c.integer(); }
    }
    public static final class Stolen {
        final String plate;
        Stolen(Csv c) { plate = c.text(); }
    }
    public static final class Sighting extends Event {
        final int camera, lane; final String plate; final Camera place;
        Sighting(Csv c, Map<Integer, Camera> cameras) {
            super(c.real()); camera = c.integer(); plate = c.text(); lane = c.integer();
            place = cameras.get(camera);
        }
        int lifetime() { return 600; }
    }
    public static final class Stopped extends Event {
        final int camera; final String plate;
        Stopped(double at, int camera, String plate) { super(at); this.camera = camera; this.plate = plate; }
        int lifetime() { return 60; }
        public int hashCode() { return Double.hashCode(at) * 31 + camera; }
        public boolean equals(Object o) {
            return o instanceof Stopped s && s.at == at && s.camera == camera && s.plate.equals(plate);
        }
    }
    public static final class Queue extends Event {
        final int camera;
        Queue(double at, int camera) { super(at); this.camera = camera; }
        int lifetime() { return 300; }
        public int hashCode() { return Double.hashCode(at) * 31 + camera; }
        public boolean equals(Object o) { return o instanceof Queue q && q.at == at && q.camera == camera; }
    }
    public static final class Jam extends Event {
        final int from, to;
        Jam(double at, int from, int to) { super(at); this.from = from; this.to = to; }
        int lifetime() { return 300; }
        public int hashCode() { return Double.hashCode(at) * 31 + to; }
        public boolean equals(Object o) { return o instanceof Jam j && j.at == at && j.from == from && j.to == to; }
    }

    static double kmh(Sighting a, Sighting b) { return Math.abs(3600 * ((b.place.km - a.place.km) / (b.at - a.at))); }
    static boolean within(Event a, Event b, double seconds) { return 0 < b.at - a.at && b.at - a.at < seconds; }

    void rules(ModelImpl model, Path dir) {
        Variable<Stolen> stolen = declarationOf(Stolen.class, "stolen");
        Variable<Sighting> s1 = declarationOf(Sighting.class, "s1"), s2 = declarationOf(Sighting.class, "s2");
        Variable<Camera> c1 = declarationOf(Camera.class, "c1");
        Variable<Stopped> p1 = declarationOf(Stopped.class, "p1"), p2 = declarationOf(Stopped.class, "p2"),
            p3 = declarationOf(Stopped.class, "p3");
        Variable<Queue> q1 = declarationOf(Queue.class, "q1"), q2 = declarationOf(Queue.class, "q2");
        Variable<Jam> jam = declarationOf(Jam.class, "jam");

        model.addRule(rule("stolen-car").build(
            pattern(stolen),
            pattern(s1).expr("a1", stolen, (s, x) -> s.plate.equals(x.plate),
                eq(String.class, 0, s -> s.plate, x -> x.plate)),
            pattern(c1).expr("a2", s1, (c, s) -> c.id == s.camera, eq(int.class, 0, c -> c.id, s -> s.camera)),
            on(s1, c1).execute((s, c) -> out.println("stolen " + s.plate + " on " + c.road
                + " at camera " + s.camera))));

        // A sighting points at its camera, so that no pair of sightings is stored.
        model.addRule(rule("speeding").build(
            pattern(s1),
            pattern(s2).expr("b2", s1, (b, a) -> b.plate.equals(a.plate),
                eq(String.class, 0, b -> b.plate, a -> a.plate))
                .expr("b3", s1, (b, a) -> b.at > a.at && a.place.road.equals(b.place.road) && kmh(a, b) > 130),
            on(s1, s2).execute((a, b) -> out.println(
                "speeding " + a.plate + " from " + a.camera + " to " + b.camera + " at " + (long) kmh(a, b)))));

        model.addRule(rule("stopped-car").build(
            pattern(s1),
            pattern(s2).expr("c1", s1, (b, a) -> b.plate.equals(a.plate),
                eq(String.class, 0, b -> b.plate, a -> a.plate))
                .expr("c2", s1, (b, a) -> b.camera == a.camera, eq(int.class, 1, b -> b.camera, a -> a.camera))
                .expr("c3", s1, (b, a) -> b.at - a.at > 30),
            on(s2).execute(s -> derive(new Stopped(s.at, s.camera, s.plate)))));

        model.addRule(rule("queue").build(
            pattern(p1),
            pattern(p2).expr("d1", p1, (b, a) -> b.camera == a.camera, eq(int.class, 0, b -> b.camera, a -> a.camera))
                .expr("d2", p1, (b, a) -> within(a, b, 1) && !b.plate.equals(a.plate)),
            pattern(p3).expr("d3", p1, (c, a) -> c.camera == a.camera, eq(int.class, 0, c -> c.camera, a -> a.camera))
                .expr("d4", p1, p2, (c, a, b) -> within(b, c, 1) && !c.plate.equals(a.plate)
                    && !c.plate.equals(b.plate)),
            on(p3).execute(c -> derive(new Queue(c.at, c.camera)))));

        model.addRule(rule("jam-starts").build(
            pattern(q1),
            pattern(c1).expr("e1", q1, (c, q) -> c.id == q.camera, eq(int.class, 0, c -> c.id, q -> q.camera)),
            pattern(q2).expr("e2", c1, (q, c) -> q.camera == c.next, eq(int.class, 0, q -> q.camera, c -> c.next))
                .expr("e3", q1, (b, a) -> within(a, b, 300)),
            on(q1, q2).execute((a, b) -> derive(new Jam(a.at, a.camera, b.camera)))));

        model.addRule(rule("jam-grows").build(
            pattern(jam),
            pattern(c1).expr("f1", jam, (c, j) -> c.id == j.to, eq(int.class, 0, c -> c.id, j -> j.to)),
            pattern(q2).expr("f2", c1, (q, c) -> q.camera == c.next, eq(int.class, 0, q -> q.camera, c -> c.next))
                .expr("f3", jam, (q, j) -> within(j, q, 300)),
            on(jam, q2).execute((j, q) -> derive(new Jam(j.at, j.from, q.camera)))));

        model.addRule(rule("report-jam").build(
            pattern(jam),
            on(jam).execute(j -> out.println("jam from " + j.from + " to " + j.to + " since " + (long) j.at))));
    }

    void feed(Path dir) throws IOException {
        Map<Integer, Camera> cameras = new HashMap<>();
        for (Csv c = new Csv(dir, "Camera"); c.row();) {
            Camera camera = new Camera(c);
            cameras.put(camera.id, camera);
            load(camera);
        }
        for (Csv c = new Csv(dir, "Stolen"); c.row();) load(new Stolen(c));
        Csv sightings = new Csv(dir, "Sighting");
        run(() -> sightings.row() ? new Sighting(sightings, cameras) : null);
    }
}
