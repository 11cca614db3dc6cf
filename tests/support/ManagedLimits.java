import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses topics as a managed cluster does: messages over 1 MB, and any setting of segments. */
public class ManagedLimits implements CreateTopicPolicy {
    public void validate(RequestMetadata topic) {
        if (topic.topic().startsWith("__")) return;
        topic.configs().forEach((key, value) -> {
            boolean isTooLarge = key.equals("max.message.bytes") && Long.parseLong(value) > 1048588;
            if (isTooLarge || key.startsWith("segment.")) throw new PolicyViolationException(key + " is not allowed");
        });
    }

    public void configure(Map<String, ?> settings) {}

    public void close() {}
}
