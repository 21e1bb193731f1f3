#!/bin/sh
# Train across two network namespaces, kill one worker, and resume: two_machines.sh LOG
# Run it as root on Linux, with iproute2, and with recns and torchrun on the PATH.
set -eu
log=$(realpath "$1")
work_directory=$(mktemp -d)
flags="--preset paper --valid none --epochs 10"

clean_up() {
    for node in 0 1; do
        ip netns pids "recns$node-$$" | xargs -r kill -9
        ip netns delete "recns$node-$$"
    done
    rm -r "$work_directory"
}
trap clean_up EXIT

ip netns add "recns0-$$"
ip netns add "recns1-$$"
ip link add veth0 netns "recns0-$$" type veth peer name veth0 netns "recns1-$$"
for node in 0 1; do
    ip -n "recns$node-$$" address add "192.0.2.$((node + 1))/24" dev veth0
    ip -n "recns$node-$$" link set veth0 up
    ip -n "recns$node-$$" link set lo up
    mkdir "$work_directory/$node"  # the machines share no directory
done

start_workers() {
    for node in 0 1; do
        (
            cd "$work_directory/$node"
            GLOO_SOCKET_IFNAME=veth0 OMP_NUM_THREADS=1 ip netns exec "recns$node-$$" \
                torchrun --nnodes 2 --node-rank "$node" --master-addr 192.0.2.1 \
                -m recns train "$log" --out model $flags "$@" > output 2>&1
        ) &
    done
}

start_workers
timeout 300 sh -c 'until ls "$0"/*.recns-run > /dev/null 2>&1; do sleep 0.1; done' \
    "$work_directory/0/model.checkpoint"
ip netns pids "recns1-$$" | xargs kill -9
wait
echo "After the second machine was killed, the first said:"
grep '^Error' "$work_directory/0/output"
test ! -e "$work_directory/0/model"

start_workers --resume
wait
grep -e '^Resuming' -e '^Saved' "$work_directory/0/output"
mv "$work_directory/0/model" "$work_directory/resumed"

start_workers
wait
cmp "$work_directory/resumed" "$work_directory/0/model"
echo "The resumed run gave the same file as an unbroken one."
