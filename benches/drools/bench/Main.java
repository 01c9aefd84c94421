package bench;

import com.sun.management.OperatingSystemMXBean;
import java.io.*;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.nio.file.Path;
import java.util.Locale;
import org.drools.model.impl.ModelImpl;
import org.drools.modelcompiler.KieBaseBuilder;
import org.kie.api.*;
import org.kie.api.conf.*;

/**
 * Main WORKLOAD FOLDER: runs a workload of generate.py twice, and prints the second pass's results.
 *
 * <p>The last line on standard error has the CPU time of the whole process up to the end of the first
 * pass, and the CPU and wall time of the second. That CPU time leaves out the threads that compile
 * and collect garbage.
 */
public final class Main {
    public static void main(String[] args) throws IOException {
        Path dir = Path.of(args[1]);
        Workload workload = switch (args[0]) {
            case "traffic" -> new Traffic();
            case "flights" -> new Flights();
            case "orders" -> new Orders();
            case "alerts" -> new Filters.Alerts();
            case "chain" -> new Filters.Chain();
            case "heavy" -> new Filters.Heavy();
            default -> throw new IllegalArgumentException("unknown workload " + args[0]);
        };
        KieBase base = compile(workload, dir);
        ThreadMXBean threads = ManagementFactory.getThreadMXBean();

        workload.open(base, OutputStream.nullOutputStream());
        workload.feed(dir);
        long cold = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class).getProcessCpuTime();
        workload.session.dispose();

        workload.open(base, new FileOutputStream(FileDescriptor.out));
        long cpu = threads.getCurrentThreadCpuTime(), wall = System.nanoTime();
        workload.feed(dir);
        workload.out.flush();
        System.err.printf(Locale.ROOT, "cold-cpu-seconds %.4f cpu-seconds %.4f wall-seconds %.4f%n",
            cold / 1e9, (threads.getCurrentThreadCpuTime() - cpu) / 1e9, (System.nanoTime() - wall) / 1e9);
    }

    private static KieBase compile(Workload workload, Path dir) throws IOException {
        ModelImpl model = new ModelImpl();
        workload.rules(model, dir);
        KieBaseConfiguration configuration = KieServices.get().newKieBaseConfiguration();
        configuration.setOption(EventProcessingOption.CLOUD);
        configuration.setOption(KieBaseMutabilityOption.DISABLED);
        return KieBaseBuilder.createKieBaseFromModel(model, configuration);
    }
}
