# Forks jobs from the control shell, which is bash. jobs.py speaks to it.

# Without job control, a job would ignore SIGINT and have no process group of its own.
set -m

# Reads a script of $1 bytes. Only with -N does bash take more than a byte at a time, and macOS's lacks that.
if [ "$BASH_VERSINFO" -ge 5 ]; then
  pb_read() { read -r -N "$1" script; }
else
  pb_read() { IFS= read -r -d '' -n "$1" script; }
fi

# Starts a script of $2 bytes on the named pipes $1.*. They are open by the time that it answers.
pb_fork() {
  {
    (
      set -m
      (
        set +m
        pb_read "$2" && eval "$script"
      ) <&0 >&4 2>&3 3>&- 4>&- &
      exec 4>&-
      wait $!
      printf '\0%s' $? >&3
    ) <&0 >/dev/null &
    disown
    echo forked
  } <"$1.in" 4>"$1.out" 3>"$1.report"
}
