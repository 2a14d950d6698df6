# git ckpt: a checkpoint before and after each typed line. In ~/.bashrc:
#
#     eval "$(git ckpt init bash)"
#
# PS0 begins an entry: bash expands it once for every line, `( ... )` included, and it leaves the DEBUG trap to
# others. PROMPT_COMMAND ends it. State is kept in arrays and arguments, which `set -a` cannot export.
# Every `return` gives its status, since inside a trap a bare one returns that of the user's last command.

if [[ $- != *i* ]]; then
    :
elif ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] < 404)); then
    echo "warning: git ckpt needs bash 4.4 or later; commands in this shell are not recorded" >&2
else
    declare -ga __ckpt_client=(@CLIENT@)
    declare -ga __ckpt_begun # for each line since the prompt: "DIRECTORY/./LINE." ("=" ends a repeat), or "cancel"
    declare -gA __ckpt_state __ckpt_nothing

    # The inner expansion stores what its subshell prints, and the one around it shows none of that.
    # The outermost keeps an exported PS0 inert in a shell that has not loaded this file.
    __ckpt_state[ps0]='${__ckpt_client+${__ckpt_nothing[x${__ckpt_begun[++__ckpt_state[lines]]:='
    __ckpt_state[ps0]+='`{ __ckpt_begin; } 9>&2 2>/dev/null`}]-}}'
    # The hooks run with stderr shut, to keep them out of `set -x`; the terminal's is descriptor 9.
    # A function cannot see the DEBUG trap, so this asks on its behalf, as __ckpt_is_trapped would.
    __ckpt_state[last]='{ __ckpt_state[status]=$?; if trap -p DEBUG 1</dev/null; then __ckpt_last_hook "";'
    __ckpt_state[last]+=' else __ckpt_last_hook debug; fi; } 9>&2 2>/dev/null'
    # "$_" as the last word keeps $_, and `&&` hands on $? without setting off `set -e` or an ERR trap.
    __ckpt_state[first]='{ __ckpt_prompt $? debug "$_" && : "$_"; } 9>&2 2>/dev/null'
    # Notes where history stands once the other hooks have run, by way of a command that no DEBUG trap sees.
    __ckpt_state[mark]='{ __ckpt_marked() { :; }; } <"/dev/null${__ckpt_nothing[$((__ckpt_state[next] = HISTCMD))]-}"'

    # Takes the line, `begin` or `end`, and for an end the exit status and the directory where the line began.
    __ckpt_call() {
        [[ -x ${__ckpt_client[0]} ]] || return 0
        local -a __ckpt_reply=()
        if __ckpt_has_relay && ((${#1} < 8000)); then
            __ckpt_ask_relay "$@" <"/proc/${__ckpt_state[relay]}/fd/4" || __ckpt_reply=()
            [[ ${__ckpt_reply[1]-} != done ]] || return 0
        fi
        "${__ckpt_client[@]}" "$2" --session $$ --status "${3-}" --dir "${4-}" \
            --call "${__ckpt_reply[0]-}" --started "${__ckpt_reply[1]-}" <<<"$1" 2>&9 9>&-
    }

    # --- The relay: a process that makes the plain calls for us, so that a line need not start one ---

    __ckpt_has_relay() { [[ /proc/${__ckpt_state[relay]-}/exe -ef ${__ckpt_client[0]} ]]; }

    __ckpt_start_relay() {
        [[ ${__ckpt_state[relay]-} != none && -x ${__ckpt_client[0]} ]] && ! __ckpt_has_relay || return 0
        __ckpt_state[relay]=$("${__ckpt_client[@]}" relay --session $$ 9>&- || :)
        __ckpt_has_relay || __ckpt_state[relay]=none
    }

    # Opened for reading as well, the pipe cannot raise SIGPIPE. A reply to an interrupted call is passed over.
    __ckpt_ask_relay() {
        set -- "$1" "$2" "${3-}" "${4-}" "$BASHPID.$((++__ckpt_state[calls]))"
        builtin printf '%s\0' '' "verb=$2" "call=$5" "status=$3" "dir=$4" "path=${PATH-}" \
            "context=$$:${HOME-}:${XDG_CONFIG_HOME-}:${XDG_STATE_HOME-}:${GIT_CKPT_DAEMON-}" \
            "line=$1"$'\n' 1<>"/proc/${__ckpt_state[relay]}/fd/3" || return 1
        while IFS=' ' builtin read -r -t 1 -a __ckpt_reply; do
            [[ ${__ckpt_reply[0]} != "$5" ]] || return 0
        done
        ! __ckpt_has_relay || builtin kill -KILL "${__ckpt_state[relay]}"
        return 1
    }

    # --- Before a line, in PS0's subshell ---

    __ckpt_begin() {
        set +aeu -- $?
        local +x line='' number=${__ckpt_state[lines]} interrupted='' last=.
        trap - DEBUG ERR RETURN
        trap interrupted=130 INT
        trap : XFSZ
        # There is no prompt between the lines of a paste. What follows a refused one must not run either,
        # but with the prompt hook gone, all later lines would look like that paste.
        if ((number > 1)) && ! __ckpt_end $((number - 1)) "$1" && __ckpt_has_prompt_hook; then
            __ckpt_cancel
            return 0
        fi
        if [[ ${__ckpt_state[borrowed]} == repeats ]] && __ckpt_is_repeat; then last='='; fi
        __ckpt_read_line
        __ckpt_call "$line" begin
        case ${interrupted:-$?} in
        77 | 130) __ckpt_cancel ;; # refused, or Ctrl-C
        *)
            printf '%s' "$PWD/./$line$last"
            [[ ${__ckpt_state[listening]} != always ]] || builtin kill -URG $$
            ;;
        esac
    }

    __ckpt_has_prompt_hook() { [[ ${PROMPT_COMMAND[*]} == *__ckpt_* || ${PROMPT_COMMAND[*]} == *__bp_precmd* ]]; }

    # An interrupt drops the whole line, unless the user traps it.
    __ckpt_cancel() {
        if [[ ${__ckpt_state[listening]} ]]; then
            printf cancel
            builtin kill -URG $$
        else
            builtin kill -INT $$
        fi
    }

    # Sets `line` to what was typed, unless that is unknown.
    __ckpt_read_line() {
        [[ -o history ]] || return 0
        # Without cmdhist, the newest entry may be the mere tail of a command.
        shopt -q cmdhist || ((HISTCMD <= __ckpt_state[next] + 1)) || return 0
        local -a __ckpt_rows
        __ckpt_read_history 1
        # If all that history drops is repeats, its newest entry is right in any case.
        if ! __ckpt_history_hides || __ckpt_history_grew || __ckpt_history_took_line; then
            printf -v line '%s\n' "${__ckpt_rows[@]}"
            line=${line#*[0-9][ *] } line=${line%$'\n'}
        fi
    }

    # Sets __ckpt_rows to the lines of the newest entries. The relay's scratch file saves a fork, but only a subshell
    # may write to it: past `ulimit -f`, that would kill the shell.
    __ckpt_read_history() {
        if ((BASHPID != $$)) && __ckpt_has_relay &&
            HISTTIMEFORMAT='' builtin history "$1" >|"/proc/${__ckpt_state[relay]}/fd/5"; then
            mapfile -t __ckpt_rows <"/proc/${__ckpt_state[relay]}/fd/5"
        else
            mapfile -t __ckpt_rows <<<"$(HISTTIMEFORMAT='' builtin history "$1")"
        fi
    }

    __ckpt_history_hides() { [[ ${HISTIGNORE-} || ${HISTCONTROL-} == *ignore[sb]* ]]; }

    # A later prompt hook may have read in another terminal's lines, and those are not what was typed.
    __ckpt_history_grew() {
        ((HISTCMD > __ckpt_state[next] + __ckpt_state[lines] - 1)) || return 1
        [[ ${PROMPT_COMMAND[*]} == *"${__ckpt_state[last]}" || ${PROMPT_COMMAND[*]} == *"${__ckpt_state[mark]}" ]]
    }

    # `history -s` takes the place of a one-line command that is in the history, and else adds an entry.
    __ckpt_history_took_line() {
        HISTCONTROL='' HISTIGNORE='' HISTFILE=''
        set -o history
        set -- "$HISTCMD"
        builtin history -s probe
        ((HISTCMD == $1))
    }

    # --- At the prompt ---

    # Takes the number of a line and its exit status. Fails if it was cancelled, or never begun.
    __ckpt_end() {
        set -- "$2" "${__ckpt_begun[$1]-}"
        [[ $2 == */./* ]] || return 1
        set -- "$1" "${2%%/./*}" "${2#*/./}"
        __ckpt_call "${3%?}" end "$1" "$2" || :
    }

    # Takes the exit status, which it also returns, and "debug" if there may be a DEBUG trap.
    __ckpt_prompt() {
        __ckpt_end "${__ckpt_state[lines]-0}" "$1" || :
        __ckpt_begun=() __ckpt_state[lines]=0
        __ckpt_give_back ''
        __ckpt_start_relay
        if [[ ${__ckpt_state[interrupt]-} ]]; then
            eval "${__ckpt_state[interrupt]}"
            __ckpt_state[interrupt]=
        fi
        __ckpt_attach "$2"
        __ckpt_state[next]=${HISTCMD-0}
        __ckpt_is_trapped URG || __ckpt_listen "$2"
        return "$1"
    }

    __ckpt_precmd() { { __ckpt_prompt $? debug || :; } 9>&2 2>/dev/null; }

    __ckpt_last_hook() {
        set -- "${__ckpt_state[status]}" "$1" "${__ckpt_state[next]-}"
        __ckpt_prompt "$1" "$2" || :
        # A DEBUG trap that the rc file set after us has just taken this hook for the user's first command.
        # We go first from now on, and its own prompt hook runs once more to make it ready again.
        [[ $3 || ${PROMPT_COMMAND-} != "${__ckpt_state[first]}"* ]] ||
            eval "${PROMPT_COMMAND#"${__ckpt_state[first]}"}" 2>&9 || :
    }

    # Printing a trap fails when it has nowhere to go, which answers the question without a fork.
    __ckpt_is_trapped() { ! trap -p "$1" 1</dev/null 2>&1; }

    # --- Repeated lines ---

    # History is the only place where bash shows the line, and one that it drops as a repeat looks just like one
    # that it drops as private. So while the prompt waits, history is made to take repeats; __ckpt_give_back
    # then deletes the extra entry.
    __ckpt_borrow() {
        [[ -o history ]] || return 1
        if [[ ${HISTSIZE-} == 0 ]]; then
            __ckpt_is_writable HISTSIZE || return 1
            __ckpt_state[borrowed]=size HISTSIZE=1
        else
            [[ ${HISTCONTROL-} == *ignore[db]* ]] && __ckpt_history_hides && __ckpt_is_writable HISTCONTROL || return 1
            set -- "$HISTCONTROL" "${HISTCONTROL//ignoreboth/ignorespace}"
            __ckpt_state[borrowed]=repeats HISTCONTROL=${2//ignoredups/}
            # Bash does not act on this kind of assignment, so the user's own value stays on show.
            # Where it does, a repeat is merely unknown.
            local -n __ckpt_control=HISTCONTROL
            printf -v __ckpt_control '%s' "$1"
        fi
    }

    # Takes what __ckpt_begin has just said of the line, if anything.
    __ckpt_give_back() {
        [[ ! ${__ckpt_state[listening]-} ]] || trap - URG
        case ${__ckpt_state[borrowed]-} in
        size) [[ ${HISTSIZE-} != 1 ]] || HISTSIZE=0 ;;
        repeats)
            if [[ $1 == *= ]] || { [[ $1 != *. ]] && __ckpt_is_repeat; }; then
                builtin history -d "${__ckpt_state[next]}" || :
            fi
            if [[ ${HISTCONTROL-} ]] && __ckpt_is_writable HISTCONTROL; then HISTCONTROL=$HISTCONTROL; fi
            ;;
        esac
        __ckpt_state[listening]='' __ckpt_state[borrowed]=''
    }

    # Whether one entry was added since the prompt, and it is the same single line as the one before.
    __ckpt_is_repeat() {
        local -a __ckpt_rows
        __ckpt_read_history 2
        set -- "${__ckpt_rows[@]}"
        # `[[` would obey nocasematch.
        (($# == 2)) && [ "${2#"${2%%[0-9]*}"}" = "${__ckpt_state[next]}  ${1#*[0-9][ *] }" ]
    }

    __ckpt_is_writable() { [[ ${!1@a} != *r* ]]; }

    # PS0 can run nothing in the shell itself, except by a signal: bash runs a pending trap before any part of
    # the line. A DEBUG trap would take ours for the user's command, so beside one, giving back waits for the prompt.
    __ckpt_listen() {
        if __ckpt_borrow && [[ ! $1 ]]; then
            __ckpt_state[listening]=always
        elif __ckpt_is_trapped INT; then
            __ckpt_state[listening]=to-cancel
        else
            return 0
        fi
        trap '{ __ckpt_signalled "$_"; } 2>/dev/null' URG
    }

    __ckpt_signalled() {
        __ckpt_give_back "${__ckpt_begun[${__ckpt_state[lines]}]-}"
        [[ ${__ckpt_begun[${__ckpt_state[lines]}]-} == cancel ]] || return 0
        __ckpt_state[interrupt]=$(trap -p INT) # the user's trap is back at the next prompt
        trap - INT
        : "$1"
        [[ $(builtin kill -INT $$) ]]
    }

    # --- Taking our place ---

    # Takes "debug" if there may be a DEBUG trap. Each prompt calls it again, since other tools rewrite these variables.
    __ckpt_attach() {
        if shopt -q promptvars; then
            # Last, and in backquotes: bash 5.2 garbles a trap that is pending while it parses a `$(...)`.
            [[ ${PS0=} == *"${__ckpt_state[ps0]}" ]] || PS0=${PS0/"${__ckpt_state[ps0]}"/}${__ckpt_state[ps0]}
        elif [[ ! ${__ckpt_state[warned]-} ]]; then
            [[ ! ${PS0-} ]] || PS0=${PS0/"${__ckpt_state[ps0]}"/}
            __ckpt_state[warned]=yes
            echo "warning: git ckpt needs 'shopt -s promptvars'; commands in this shell are not recorded" >&9
        fi
        if [[ ${bash_preexec_imported-}${__bp_imported-} ]]; then
            __ckpt_leave_last_place
            [[ ${precmd_functions[*]-} == *__ckpt_precmd* ]] || precmd_functions+=(__ckpt_precmd)
        elif [[ ${PROMPT_COMMAND-} == *"${__ckpt_state[first]}"* ]]; then
            __ckpt_leave_last_place
        elif [[ ${FUNCNAME[1]-} == __ckpt_prompt && ${FUNCNAME[2]-} != __ckpt_last_hook ]]; then
            : # another tool has taken PROMPT_COMMAND over, and runs us from its own hook
        elif [[ $1 ]] || ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] < 501)); then
            # A DEBUG trap takes whatever follows its own prompt hook for the user's command.
            __ckpt_leave_last_place
            PROMPT_COMMAND=${__ckpt_state[first]}${PROMPT_COMMAND:+$'\n'$PROMPT_COMMAND}$'\n'${__ckpt_state[mark]}
        elif [[ ${PROMPT_COMMAND[*]-} != *"${__ckpt_state[last]}"* ]]; then
            # An element of its own leaves $? and PIPESTATUS to the others, and outlives `PROMPT_COMMAND=...`.
            PROMPT_COMMAND[0]=${PROMPT_COMMAND-}
            PROMPT_COMMAND+=("${__ckpt_state[last]}")
        fi
    }

    __ckpt_leave_last_place() {
        set -- "${!PROMPT_COMMAND[@]}"
        while (($#)); do
            [[ ${PROMPT_COMMAND[$1]} != "${__ckpt_state[last]}" ]] || unset "PROMPT_COMMAND[$1]"
            shift
        done
    }

    # Even beside a DEBUG trap, the last place comes first: the rest of the rc file may assign PROMPT_COMMAND.
    __ckpt_attach '' 9>&2
fi
