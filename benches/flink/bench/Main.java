package bench;

import java.io.*;
import java.lang.management.ManagementFactory;
import java.nio.file.*;
import java.util.*;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.minicluster.*;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/**
 * Main WORKLOAD FOLDER: runs the job twice on one mini cluster. The first pass prints its results, and the
 * second is timed, without the JVM's compiler and collector.
 */
public final class Main {
    public static void main(String[] args) throws Exception {
        Configuration options = options();
        var shape = new MiniClusterConfiguration.Builder().setConfiguration(options)
            .setCommonBindAddress("127.0.0.1").setNumTaskManagers(1).setNumSlotsPerTaskManager(1).build();
        try (MiniCluster cluster = new MiniCluster(shape)) {
            cluster.start();
            long cold = 0;
            for (int pass = 1; pass <= 2; pass++) {
                OutputStream sink = pass == 1 ? new FileOutputStream(FileDescriptor.out) : OutputStream.nullOutputStream();
                System.setOut(new PrintStream(new BufferedOutputStream(sink, 1 << 16)));
                var env = new StreamExecutionEnvironment(options);
                job(args[0], env, Path.of(args[1])).print();
                var graph = env.getStreamGraph().getJobGraph();
                long process = processNanos(), machinery = machineryNanos(), wall = System.nanoTime();
                cluster.executeJobBlocking(graph);
                System.out.flush();
                if (pass == 1) {
                    cold = processNanos();
                } else {
                    long warm = processNanos() - process - (machineryNanos() - machinery);
                    System.err.printf(Locale.ROOT, "cold-cpu-seconds %.3f cpu-seconds %.3f wall-seconds %.3f%n",
                        cold / 1e9, warm / 1e9, (System.nanoTime() - wall) / 1e9);
                }
            }
        }
    }

    private static DataStream<String> job(String workload, StreamExecutionEnvironment env, Path dir) {
        return switch (workload) {
            case "cardtest" -> CardTest.job(Event.read(env, dir, "Payment"));
            case "silence" -> Silence.job(Event.read(env, dir, "Heartbeat"));
            case "tumble" -> Tumble.job(Event.read(env, dir, "Payment"));
            case "sliding" -> Sliding.job(Event.read(env, dir, "Payment"));
            default -> throw new IllegalArgumentException("unknown workload " + workload);
        };
    }

    /** A streaming job with its state on the heap and no checkpoints, listening on loopback alone. */
    private static Configuration options() {
        Map<String, String> options = new HashMap<>(Map.of(
            "parallelism.default", "1",
            "execution.runtime-mode", "STREAMING",
            "pipeline.object-reuse", "true",
            "state.backend.type", "hashmap",
            "rest.bind-port", "0"));
        for (String key : List.of("rest.address", "rest.bind-address", "jobmanager.rpc.address",
                                  "jobmanager.bind-host", "taskmanager.host", "taskmanager.bind-host")) {
            options.put(key, "127.0.0.1");
        }
        return Configuration.fromMap(options);
    }

    private static long processNanos() {
        return ((com.sun.management.OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean()).getProcessCpuTime();
    }

    /** The CPU time of the JVM's compiler threads and serial collector, from Linux's ticks of 10 ms. */
    private static long machineryNanos() throws IOException {
        long ticks = 0;
        for (File task : new File("/proc/self/task").listFiles()) {
            String stat;
            try {
                stat = Files.readString(task.toPath().resolve("stat"));
            } catch (IOException ended) {
                continue;
            }
            if (!stat.contains(" CompilerThre") && !stat.contains("(VM Thread)")) continue;
            String[] fields = stat.substring(stat.lastIndexOf(')') + 2).split(" ");
            ticks += Long.parseLong(fields[11]) + Long.parseLong(fields[12]);
        }
        return ticks * 10_000_000;
    }
}
