#!/usr/bin/env bash
# A one-node Apache Kafka on loopback, for development and tests. Needs Java 17+ and Maven.
#
#   deploy/kafka.sh start [KEY=VALUE...]   start it, with these broker settings; its data is kept
#   deploy/kafka.sh stop
#   deploy/kafka.sh produce ARGS...        Kafka's console producer
#   deploy/kafka.sh topics ARGS...         Kafka's topic tool
#
# KAFKA_PORT (9092), KAFKA_CONTROLLER_PORT (one above), KAFKA_DIR (deploy/.kafka/PORT), KAFKA_HEAP (512m),
# KAFKA_PLUGINS (more for the class path)
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
port=${KAFKA_PORT:-9092}
controller_port=${KAFKA_CONTROLLER_PORT:-$((port + 1))}
dir=${KAFKA_DIR:-$here/.kafka/$port}
pom=$here/broker/pom.xml
jars=$here/.kafka/jars-$(cksum <"$pom" | cut -d' ' -f1)
java=(java "-Xmx${KAFKA_HEAP:-512m}" -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -cp "$jars/*${KAFKA_PLUGINS:+:$KAFKA_PLUGINS}")
tool=("${java[@]}" -Dorg.slf4j.simpleLogger.defaultLogLevel=warn)

fail() {
    echo "error: $*" >&2
    exit 1
}

fetch_jars() {
    command -v java >/dev/null || fail "Kafka needs Java 17 or later"
    [ -d "$jars" ] && return
    command -v mvn >/dev/null || fail "fetching Kafka needs Maven"
    mvn -q -B -f "$pom" dependency:copy-dependencies "-DoutputDirectory=$jars.$$" >&2
    mv "$jars.$$" "$jars"
}

is_running() {
    [ -f "$dir/pid" ] && ps -ww -o args= -p "$(cat "$dir/pid")" | grep -F "$dir/server.properties" >/dev/null
}

write_settings() {
    cat <<SETTINGS
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:$controller_port
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://127.0.0.1:$port,CONTROLLER://127.0.0.1:$controller_port
log.dirs=$dir/data
auto.create.topics.enable=false
group.initial.rebalance.delay.ms=0
log.cleaner.dedupe.buffer.size=16777216
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
SETTINGS
    printf '%s\n' "$@"
}

start() {
    is_running && fail "Kafka is already running from $dir"
    fetch_jars
    mkdir -p "$dir"
    write_settings "$@" >"$dir/server.properties"
    if [ ! -f "$dir/data/meta.properties" ]; then
        "${tool[@]}" kafka.tools.StorageTool format -t slatepace-local-kafkaA -c "$dir/server.properties" >/dev/null
    fi
    : >"$dir/log"
    nohup "${java[@]}" kafka.Kafka "$dir/server.properties" >>"$dir/log" 2>&1 </dev/null &
    echo $! >"$dir/pid"
    until grep -q "Kafka Server started" "$dir/log"; do
        kill -0 $! 2>/dev/null || fail "Kafka did not start: $(grep -m3 -E 'ERROR|Exception' "$dir/log") (see $dir/log)"
        sleep 0.2
    done
    echo "Kafka is listening on 127.0.0.1:$port"
}

stop() {
    is_running || return 0
    kill "$(cat "$dir/pid")"
    while is_running; do sleep 0.2; done
    rm "$dir/pid"
}

run_tool() {
    fetch_jars
    exec "${tool[@]}" "org.apache.kafka.tools.$1" --bootstrap-server "127.0.0.1:$port" "${@:2}"
}

case ${1:-} in
start) start "${@:2}" ;;
stop) stop ;;
produce) run_tool ConsoleProducer "${@:2}" ;;
topics) run_tool TopicCommand "${@:2}" ;;
*)
    sed -n '2,10s/^# \{0,1\}//p' "$0" >&2
    exit 2
    ;;
esac
