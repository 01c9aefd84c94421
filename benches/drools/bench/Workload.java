package bench;

import static org.drools.model.PatternDSL.*;

import java.io.*;
import java.nio.file.Path;
import java.util.*;
import org.drools.core.common.InternalFactHandle;
import org.drools.model.*;
import org.drools.model.functions.Function1;
import org.drools.model.impl.ModelImpl;
import org.kie.api.*;
import org.kie.api.runtime.*;
import org.kie.api.runtime.conf.*;

/** The feed loop. It deletes expired events itself, which is faster than Drools's @expires. */
abstract class Workload {
    public abstract static class Event {
        final double at;
        InternalFactHandle handle;
        Event(double at) { this.at = at; }
        /** Seconds. */
        abstract int lifetime();
    }

    interface Source { Event next() throws IOException; }

    KieSession session;
    PrintWriter out;
    private record Derived(double due, Event event) {}
    private final PriorityQueue<Derived> derivedByDue =
        new PriorityQueue<>(Comparator.comparingDouble(Derived::due));
    private final Set<Event> derived = new HashSet<>();

    abstract void rules(ModelImpl model, Path dir) throws IOException;
    abstract void feed(Path dir) throws IOException;
    /** Whether a removal can activate a rule; if not, firing after one is wasted. */
    boolean firesOnExpiry() { return false; }
    /** Whether the order of firings is free, so that the agenda can be skipped. */
    boolean direct() { return true; }

    void open(KieBase base, OutputStream sink) {
        KieSessionConfiguration configuration = KieServices.get().newKieSessionConfiguration();
        configuration.setOption(ThreadSafeOption.NO);
        if (direct()) configuration.setOption(DirectFiringOption.YES);
        session = base.newKieSession(configuration, null);
        out = new PrintWriter(new BufferedOutputStream(sink, 1 << 16));
        derived.clear();
        derivedByDue.clear();
    }

    void load(Object fact) {
        session.insert(fact);
        session.fireAllRules();
    }

    /** Asserts an event from a rule, unless an equal one is live. */
    void derive(Event event) {
        if (!derived.add(event)) return;
        event.handle = (InternalFactHandle) session.insert(event);
        derivedByDue.add(new Derived(event.at + event.lifetime(), event));
    }

    /** Merges sources that are each sorted by time; ties go to the earlier source. */
    void run(Source... sources) throws IOException {
        Event[] heads = new Event[sources.length];
        List<ArrayDeque<Event>> live = new ArrayList<>();
        for (int i = 0; i < sources.length; i++) {
            heads[i] = sources[i].next();
            live.add(new ArrayDeque<>());
        }
        while (true) {
            int first = -1;
            for (int i = 0; i < heads.length; i++)
                if (heads[i] != null && (first < 0 || heads[i].at < heads[first].at)) first = i;
            if (first < 0) return;
            Event event = heads[first];
            heads[first] = sources[first].next();
            expire(live, event.at);
            event.handle = (InternalFactHandle) session.insert(event);
            live.get(first).add(event);
            session.fireAllRules();
        }
    }

    private void expire(List<ArrayDeque<Event>> live, double now) {
        while (true) {
            double due = derivedByDue.isEmpty() ? Double.POSITIVE_INFINITY : derivedByDue.peek().due;
            for (var queue : live) if (!queue.isEmpty()) due = Math.min(due, due(queue.peek()));
            if (due > now) return;
            for (var queue : live)
                while (!queue.isEmpty() && due(queue.peek()) == due) delete(queue.poll());
            while (!derivedByDue.isEmpty() && derivedByDue.peek().due == due) {
                Event event = derivedByDue.poll().event;
                derived.remove(event);
                delete(event);
            }
            if (firesOnExpiry()) session.fireAllRules();
        }
    }

    /** With an immutable KieBase, Drools has already dropped a fact that no pattern took. */
    private void delete(Event event) {
        if (!event.handle.isDisconnected()) session.delete(event.handle);
    }

    private static double due(Event event) { return event.at + event.lifetime(); }

    /** A hash index on `field of this pattern == key of an earlier one`. */
    static <T, U, V> BetaIndex<T, U, V> eq(Class<V> type, int fieldId, Function1<T, V> field, Function1<U, ?> key) {
        return betaIndexedBy(type, Index.ConstraintType.EQUAL, fieldId, field, key, type);
    }
}
