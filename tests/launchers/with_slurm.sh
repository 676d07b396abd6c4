#!/usr/bin/env bash
# Run the tests marked `slurm` on a one-node Slurm that lives in a temporary folder, on loopback.
# It needs slurmctld, slurmd, slurm-client and munge. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/../.."
PATH=$PATH:/usr/sbin

for program in munged mungekey slurmctld slurmd sbatch; do
    command -v "$program" >/dev/null || {
        echo "$program is missing. On Debian: apt-get install slurmctld slurmd slurm-client munge" >&2
        exit 2
    }
done

# Under /tmp, since the path of a socket must be short.
home=$(mktemp -d /tmp/clbench-slurm.XXXXXX)
daemons=()
stop() {
    if ((${#daemons[@]})); then
        timeout 10 scancel --signal=KILL --full --me 2>/dev/null || true
        timeout 10 scancel --me 2>/dev/null || true
        for _ in {1..50}; do
            [[ -n $(timeout 5 squeue --noheader 2>/dev/null) ]] || break
            sleep 0.2
        done
        kill "${daemons[@]}" 2>/dev/null || true
        wait "${daemons[@]}" || true
    fi
    rm -rf "$home"
}
export SLURM_CONF=$home/slurm.conf
trap stop EXIT
trap 'exit 130' INT
trap 'exit 143' TERM

read -r controller_port node_port < <(python -c '
import socket
held = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
print(*(each.getsockname()[1] for each in held))')
host=$(hostname -s)
mkdir "$home/state" "$home/spool"
cat >"$SLURM_CONF" <<END
ClusterName=clbench
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=$controller_port
SlurmdPort=$node_port
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthType=auth/munge
# A requeued job waits for its old credential to expire.
AuthInfo=socket=$home/munge.socket,cred_expire=5
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
KillWait=2
MaxArraySize=3
GresTypes=gpu
NodeName=$host NodeAddr=127.0.0.1 CPUs=2 Gres=gpu:1
PartitionName=main Nodes=ALL Default=YES
PartitionName=closed Nodes=ALL State=DOWN
PartitionName=short Nodes=ALL MaxTime=10
END
echo "Name=gpu File=/dev/null" >"$home/gres.conf" # one to ask for, though not to compute on

chmod 755 "$home"
mungekey --create --keyfile="$home/munge.key"
munged --foreground --socket="$home/munge.socket" --key-file="$home/munge.key" \
    --pid-file="$home/munge.pid" --seed-file="$home/munge.seed" &>"$home/munge.log" &
daemons+=($!)
wait_for() {
    for _ in {1..300}; do
        "$@" && return
        sleep 0.2
    done
    echo "Slurm did not start." >&2
    tail "$home"/*.log >&2
    exit 1
}
wait_for test -S "$home/munge.socket"
slurmctld -D &>"$home/slurmctld.log" &
daemons+=($!)
slurmd -D -N "$host" &>"$home/slurmd.log" &
daemons+=($!)
node_is_idle() { [[ $(sinfo --noheader --partition=main --format=%t 2>/dev/null) == idle ]]; }
wait_for node_is_idle

CLBENCH_TEST_SLURM=$SLURM_CONF python -m pytest -m slurm tests/launchers "$@"
