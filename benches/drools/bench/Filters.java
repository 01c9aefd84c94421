package bench;

import static org.drools.model.PatternDSL.*;

import java.io.IOException;
import java.nio.file.*;
import java.util.regex.Matcher;
import org.drools.model.Variable;
import org.drools.model.impl.ModelImpl;

/** The workloads whose rules have a single pattern. */
public final class Filters {
    public static final class Track extends Workload.Event {
        final int id; final double speed, bearing, range;
        Track(Csv c) { super(c.integer()); id = c.integer(); speed = c.real(); bearing = c.real(); range = c.real(); }
        int lifetime() { return 1; }
    }
    public static final class Sample extends Workload.Event {
        final int kind; final double x;
        Sample(Csv c) { super(c.integer()); kind = c.integer(); x = c.real(); }
        int lifetime() { return 1; }
    }

    /** Reads its boxes from rules.clp. One test a box is faster than a range index. */
    static final class Alerts extends Workload {
        void rules(ModelImpl model, Path dir) throws IOException {
            Matcher bounds = java.util.regex.Pattern.compile("\\(>= \\?\\w+ (\\d+)\\)&:\\(< \\?\\w+ (\\d+)\\)")
                .matcher(Files.readString(dir.resolve("rules.clp")));
            for (int zone = 0; bounds.find(); zone++) {
                double s0 = Double.parseDouble(bounds.group(1)), s1 = Double.parseDouble(bounds.group(2));
                bounds.find();
                double b0 = Double.parseDouble(bounds.group(1)), b1 = Double.parseDouble(bounds.group(2));
                bounds.find();
                double r0 = Double.parseDouble(bounds.group(1)), r1 = Double.parseDouble(bounds.group(2));
                String label = "zone " + zone + " ";
                Variable<Track> track = declarationOf(Track.class, "track");
                var box = pattern(track).expr("box" + zone, t -> t.speed >= s0 & t.speed < s1
                    && t.bearing >= b0 && t.bearing < b1 && t.range >= r0 && t.range < r1);
                model.addRule(rule("zone-" + zone).build(box, on(track).execute(t -> out.println(label + t.id))));
            }
        }

        void feed(Path dir) throws IOException {
            Csv tracks = new Csv(dir, "Track");
            run(() -> tracks.row() ? new Track(tracks) : null);
        }
    }

    abstract static class Samples extends Workload {
        final Variable<Sample> sample = declarationOf(Sample.class, "sample");

        void feed(Path dir) throws IOException {
            Csv samples = new Csv(dir, "Sample");
            run(() -> samples.row() ? new Sample(samples) : null);
        }
    }

    static final class Chain extends Samples {
        void rules(ModelImpl model, Path dir) {
            var tests = pattern(sample);
            for (int i = 0; i < 100; i++) {
                double add = i, bound = i + 0.5;
                tests = tests.expr("test" + i, s -> s.x + add > bound);
            }
            model.addRule(rule("chain").build(
                tests.expr("last", s -> s.x > 99), on(sample).execute(s -> out.println("passed " + (long) s.at))));
        }
    }

    static final class Heavy extends Samples {
        static double burn(double x, int salt) {
            for (int i = 1; i <= 50; i++) x = x * 0.5 + Math.sqrt(i + salt);
            return x;
        }

        void rules(ModelImpl model, Path dir) {
            for (int r = 0; r < 15; r++) {
                int number = r;
                var tests = pattern(sample);
                for (int i = 0; i < 16; i++) {
                    int salt = r * 16 + i;
                    tests = tests.expr("burn" + salt, s -> burn(s.x, salt) > 0);
                }
                model.addRule(rule("heavy-" + r).build(tests, on(sample).execute(
                    s -> out.println("heavy " + number + " " + (long) s.at
                        + " " + (long) (1000 * burn(s.x, number))))));
            }
        }
    }
}
