# git ckpt: a checkpoint before and after each typed line. In ~/.zshrc:
#
#     eval "$(git ckpt init zsh)"

if [[ -o interactive ]]; then
    typeset -ga __ckpt_client __ckpt_begun # the directory and the line; an array is never exported
    typeset -gA __ckpt_relay               # its pid, and the number of calls so far
    __ckpt_client=(@CLIENT@)

    # Takes the line, `begin` or `end`, and for an end the exit status and the directory where the line began.
    __ckpt_call() {
        [[ -x $__ckpt_client[1] ]] || return 0
        builtin local -a __ckpt_reply __ckpt_options
        if __ckpt_has_relay && (($#1 < 8000)) && [[ $1 != *$'\0'* ]]; then
            { __ckpt_ask_relay "$@" </proc/$__ckpt_relay[pid]/fd/4; } 2>/dev/null || __ckpt_reply=()
            [[ $__ckpt_reply[2] != done ]] || return 0
            ((!$#__ckpt_reply)) || __ckpt_options=(--call $__ckpt_reply[1] --started $__ckpt_reply[2])
        fi
        # A pipe, because a here-string would put the line in a temporary file.
        builtin print -r -- "$1" | "${__ckpt_client[@]}" $2 --session $$ --status "$3" --dir "$4" $__ckpt_options
    }

    # The relay is a process that makes the plain calls for us, so that a line need not start one.
    __ckpt_has_relay() { [[ /proc/$__ckpt_relay[pid]/exe -ef $__ckpt_client[1] ]]; }

    __ckpt_start_relay() {
        [[ $__ckpt_relay[pid] != none && -x $__ckpt_client[1] ]] && ! __ckpt_has_relay || return 0
        __ckpt_relay[pid]=$("${__ckpt_client[@]}" relay --session $$ 2>/dev/null)
        __ckpt_has_relay || __ckpt_relay[pid]=none
    }

    # Opened for reading as well, the pipe cannot raise SIGPIPE. A reply to an interrupted call is passed over.
    __ckpt_ask_relay() {
        builtin set -- "$1" $2 "$3" "$4" $__ckpt_relay[pid].$((++__ckpt_relay[calls]))
        builtin printf '%s\0' '' verb=$2 call=$5 status=$3 dir=$4 path=$PATH \
            context=$$:${HOME}:${XDG_CONFIG_HOME}:${XDG_STATE_HOME}:${GIT_CKPT_DAEMON} \
            line=$1$'\n' 1<>/proc/$__ckpt_relay[pid]/fd/3 || return 1
        while IFS=' ' builtin read -r -t 1 -A __ckpt_reply; do
            [[ $__ckpt_reply[1] != $5 ]] || return 0
        done
        ! __ckpt_has_relay || builtin kill -KILL $__ckpt_relay[pid]
        return 1
    }

    __ckpt_begin() {
        { builtin emulate -L zsh -o no_xtrace; } 2>/dev/null
        # The first argument is empty when history is not active. The third is the line as zsh parsed it.
        builtin set -- "${1:-$3}"
        __ckpt_call "$1" begin && builtin set -- "$1" 0 || builtin set -- "$1" $?
        if (($2 == 77 || $2 == 130)); then
            # Refused, or Ctrl-C. An interrupt drops the whole line; the user's own trap is back on return.
            builtin trap - INT
            builtin kill -INT $$
        else
            __ckpt_begun=("$PWD" "$1")
        fi
    }

    __ckpt_end() {
        { builtin set -- $?; builtin emulate -L zsh -o no_xtrace; } 2>/dev/null
        __ckpt_start_relay
        (($#__ckpt_begun)) || return 0
        builtin set -- $1 "${__ckpt_begun[@]}"
        __ckpt_begun=()
        __ckpt_call "$3" end $1 "$2" || return 0
    }

    # Some themes assign these arrays, so this runs again as each line is read, which is before preexec.
    # The end goes first, since an error in a precmd function stops those after it.
    __ckpt_attach() {
        { builtin emulate -L zsh -o no_xtrace; } 2>/dev/null
        builtin typeset -ga preexec_functions precmd_functions zshaddhistory_functions
        (($preexec_functions[(Ie)__ckpt_begin])) || preexec_functions+=(__ckpt_begin)
        (($precmd_functions[(Ie)__ckpt_end])) || precmd_functions=(__ckpt_end $precmd_functions)
        (($zshaddhistory_functions[(Ie)__ckpt_attach])) || zshaddhistory_functions+=(__ckpt_attach)
    }

    __ckpt_attach
fi
