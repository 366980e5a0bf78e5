import io.netty.util.HashedWheelTimer;
import io.netty.util.Timeout;
import io.netty.util.TimerTask;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.SplittableRandom;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;

/**
 * The workloads of {@code suite/tasks.rs} on Netty's {@code HashedWheelTimer}. It is given the name of
 * one, warms the JIT compiler up on it, and prints one figure.
 */
public class Netty {
    static final int MILLION = 1_000_000;
    static final int LIVE = 10_000;
    static final int LOT = 1_000;
    static final int WARM_UPS = 2;

    static long sink;

    interface Workload {
        double run(HashedWheelTimer timer, boolean isWarmUp) throws Exception;
    }

    public static void main(String[] args) throws Exception {
        Workload workload = switch (args[0]) {
            case "churn-1" -> (timer, isWarmUp) -> churn(timer, 1, false);
            case "churn-uniform" -> (timer, isWarmUp) -> churn(timer, 1, true);
            case "churn-2" -> (timer, isWarmUp) -> churn(timer, 2, false);
            case "cross-cancel" -> (timer, isWarmUp) -> crossCancel(timer);
            case "scale-1m" -> (timer, isWarmUp) -> replace(timer, MILLION);
            case "burst" -> (timer, isWarmUp) -> isWarmUp ? burst(timer, MILLION / 10, 100) : burst(timer, MILLION, 1_000);
            default -> throw new IllegalArgumentException("no such workload: " + args[0]);
        };
        for (int round = 0; round < WARM_UPS; round++) {
            measure(workload, true);
        }
        System.out.println(measure(workload, false));
    }

    static double measure(Workload workload, boolean isWarmUp) throws Exception {
        // Netty looks at each timeout once a lap, so the lap is longer than any delay here.
        var timer = new HashedWheelTimer(1, TimeUnit.MILLISECONDS, 65_536);
        timer.start();
        try {
            return workload.run(timer, isWarmUp);
        } finally {
            timer.stop();
        }
    }

    static Timeout schedule(HashedWheelTimer timer, SplittableRandom random, long word) {
        return schedule(timer, random.nextLong(30_000, 60_000), word);
    }

    static Timeout schedule(HashedWheelTimer timer, long millis, long word) {
        return timer.newTimeout(timeout -> sink = word, millis, TimeUnit.MILLISECONDS);
    }

    /** Netty only queues its calls. This waits until its thread has carried them out. */
    static void catchUp(HashedWheelTimer timer) throws Exception {
        var done = new FutureTask<>(() -> null);
        timer.newTimeout(timeout -> done.run(), 0, TimeUnit.MILLISECONDS);
        done.get();
    }

    static FutureTask<Void> spawn(Callable<Void> work) {
        var task = new FutureTask<>(work);
        new Thread(task).start();
        return task;
    }

    static double churn(HashedWheelTimer timer, int threads, boolean isUniform) throws Exception {
        var ready = new CyclicBarrier(threads + 1);
        var workers = new ArrayList<FutureTask<Void>>();
        for (int thread = 0; thread < threads; thread++) {
            workers.add(spawn(() -> {
                var random = new SplittableRandom(1);
                var live = new ArrayDeque<Timeout>();
                for (int word = 0; word < LIVE; word++) {
                    live.add(isUniform ? schedule(timer, 30_000, word) : schedule(timer, random, word));
                }
                ready.await();
                ready.await();
                for (int word = 0; word < MILLION / threads; word++) {
                    live.remove().cancel();
                    live.add(isUniform ? schedule(timer, 30_000, word) : schedule(timer, random, word));
                }
                return null;
            }));
        }
        ready.await();
        catchUp(timer);
        long start = System.nanoTime();
        ready.await();
        for (var worker : workers) {
            worker.get();
        }
        catchUp(timer);
        return (System.nanoTime() - start) / (double) MILLION;
    }

    static double crossCancel(HashedWheelTimer timer) throws Exception {
        var lots = new ArrayBlockingQueue<Timeout[]>(LIVE / LOT);
        long start = System.nanoTime();
        var canceller = spawn(() -> {
            for (int count = 0; count < MILLION / LOT; count++) {
                for (var timeout : lots.take()) {
                    timeout.cancel();
                }
            }
            return null;
        });
        for (int count = 0; count < MILLION / LOT; count++) {
            var random = new SplittableRandom(1);
            var lot = new Timeout[LOT];
            for (int word = 0; word < LOT; word++) {
                lot[word] = schedule(timer, random, word);
            }
            lots.put(lot);
        }
        canceller.get();
        catchUp(timer);
        return (System.nanoTime() - start) / (double) MILLION;
    }

    static double replace(HashedWheelTimer timer, int pending) throws Exception {
        var random = new SplittableRandom(1);
        var live = new Timeout[pending];
        for (int word = 0; word < pending; word++) {
            live[word] = schedule(timer, random, word);
        }
        catchUp(timer);
        long start = System.nanoTime();
        for (int word = 0; word < MILLION; word++) {
            int victim = random.nextInt(pending);
            live[victim].cancel();
            live[victim] = schedule(timer, random, word);
        }
        catchUp(timer);
        return (System.nanoTime() - start) / (double) MILLION;
    }

    static double burst(HashedWheelTimer timer, int tasks, long leadMillis) throws Exception {
        var ran = new AtomicInteger();
        long due = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(leadMillis);
        for (int count = 0; count < tasks; count++) {
            TimerTask task = timeout -> ran.incrementAndGet();
            timer.newTimeout(task, due - System.nanoTime(), TimeUnit.NANOSECONDS);
        }
        catchUp(timer);
        if (tasks == MILLION && System.nanoTime() > due) {
            throw new IllegalStateException("scheduling took too long");
        }
        while (ran.get() < tasks) {
            Thread.sleep(1);
        }
        return (System.nanoTime() - due) / 1e6;
    }
}
