# git ckpt: a checkpoint before and after each typed line. In ~/.bashrc:
#
#     eval "$(git ckpt init bash)"
#
# PS0 begins an entry: bash expands it once for every line, `( ... )` included, and it leaves the DEBUG trap to
# others. PROMPT_COMMAND ends it. State is kept in arrays and arguments, which `set -a` cannot export.
# Every `return` gives its status, since inside a trap a bare one returns that of the user's last command.
# The bash 3.2 of macOS parses all of this file, so it uses no later syntax.

if [[ $- != *i* ]]; then
    :
elif ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] < 404)); then
    echo "warning: git ckpt needs bash 4.4 or later, and this is $BASH_VERSION; commands here are not recorded" >&2
    echo "hint: use zsh, or install a newer bash (on macOS: brew install bash)" >&2
else
    declare -ga __ckpt_client=(@CLIENT@)
    # For each line since the prompt: "DIRECTORY/./LINE." or "cancel.", and the number of a history entry to delete.
    declare -ga __ckpt_begun
    declare -gA __ckpt_continued # for a command that has several rows: whether history "kept" or "dropped" it
    declare -gA __ckpt_state __ckpt_nothing

    # An earlier version of this file may have been loaded.
    [[ ! ${__ckpt_state[ps0]-} ]] || PS0=${PS0+${PS0/"${__ckpt_state[ps0]}"/}}

    # The inner expansion stores what its subshell prints, and the one around it shows none of that.
    # The outermost keeps an exported PS0 inert in a shell that has not loaded this file.
    __ckpt_state[ps0]='${__ckpt_client+${__ckpt_nothing[x${__ckpt_begun[__ckpt_state[row]=LINENO,'
    __ckpt_state[ps0]+='++__ckpt_state[lines]]:=`{ __ckpt_begin; } 9>&2 2>/dev/null`}]-}}'
    # The key counts lines, but a syntax error ends a command without PS0. So after a failure, it also counts rows.
    # In the middle of a command, bash can parse only a simple one.
    __ckpt_state[ps2]='${__ckpt_client+${__ckpt_nothing[x'
    __ckpt_state[ps2]+='${__ckpt_continued[${__ckpt_state[lines]-0}.$(($? ? LINENO : 0))]:='
    __ckpt_state[ps2]+='${__ckpt_continued[${__ckpt_state[lines]-0}.$(($? ? LINENO - 1 : 0))]:-`__ckpt_first_row`}}]-}}'

    # The prompt hook has two forms: one to go before the other hooks, and one to go after them.
    # They run with stderr shut, to keep them out of `set -x`; the terminal's is descriptor 9.
    # A function cannot see the DEBUG trap, so they ask on its behalf, as __ckpt_is_trapped would.
    __ckpt_state[look]='__vsc_prompt_of_ckpt $? "$_"; trap -p DEBUG 1</dev/null || __ckpt_state[debug]=yes;'
    # "$_" as the last word keeps $_, and `&&` hands on $? without setting off `set -e` or an ERR trap.
    __ckpt_state[first]="{ ${__ckpt_state[look]}"' __ckpt_prompt "${__ckpt_state[status]}" "${__ckpt_state[debug]}"'
    __ckpt_state[first]+=' "${__ckpt_state[word]}" && : "$_"; } 9>&2 2>/dev/null'
    # Bash runs a copy of PROMPT_COMMAND. A redirection that fails skips this hook there, unseen by a DEBUG trap.
    __ckpt_state[last]="! { ${__ckpt_state[look]}"' __ckpt_last_hook "${__ckpt_state[debug]}"; }'
    __ckpt_state[last]+=' 9>&2 2>/dev/null 8<"/dev/null${__ckpt_state[skip_last]-}"'

    # VS Code's DEBUG trap takes a command for the user's unless its name begins like this.
    # Inside another tool's function, there is no telling whether a DEBUG trap is set.
    __vsc_prompt_of_ckpt() { __ckpt_state[status]=$1 __ckpt_state[word]=$2 __ckpt_state[debug]=${FUNCNAME[1]+maybe}; }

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
        local +x line='' unwanted='' number=${__ckpt_state[lines]} interrupted='' cancel_by=INT
        # An interrupt drops the whole line, unless the user traps it. Ask before any trap changes here.
        if [[ ${__ckpt_state[listening]} ]] && __ckpt_is_trapped INT; then cancel_by=URG; fi
        trap - DEBUG ERR RETURN
        # On Ctrl-C, bash before 5.1 drops the line without waiting for us. A second interrupt would hit the next one.
        if ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] > 500)) || [[ $cancel_by == URG ]]; then trap interrupted=130 INT; fi
        trap : XFSZ
        __ckpt_read_line "${__ckpt_continued[$((number - 1)).$(($1 ? __ckpt_state[row] - 1 : 0))]}"
        # There is no prompt between the lines of a paste. What follows a refused one must not run either,
        # but with the prompt hook gone, all later lines would look like that paste.
        if ((number > 1)) && ! __ckpt_end $((number - 1)) "$1" && __ckpt_has_prompt_hook; then
            interrupted=130
        else
            __ckpt_call "$line" begin
        fi
        case ${interrupted:-$?} in
        77 | 130) # refused, or Ctrl-C
            printf '%s' "cancel.$unwanted"
            builtin kill -$cancel_by $$
            ;;
        *)
            printf '%s' "$PWD/./$line.$unwanted"
            if __ckpt_has_errand; then builtin kill -URG $$; fi
            ;;
        esac
    }

    # A tool that has taken PROMPT_COMMAND over may run ours from its own hook.
    __ckpt_has_prompt_hook() {
        [[ ${PROMPT_COMMAND[*]-} == *__ckpt_* || ${PROMPT_COMMAND[*]-} == *__bp_precmd* ]] ||
            [[ ${__ckpt_state[hooks]-} && ${PROMPT_COMMAND[*]-} == *"${__ckpt_state[hooks]}"* ]]
    }

    # A DEBUG trap would take ours for the user's command, so beside one, history is put right at the next prompt.
    __ckpt_has_errand() {
        [[ ${__ckpt_state[listening]} ]] || return 1
        ! __ckpt_has_prompt_hook || [[ ! ${__ckpt_state[deferring]} && $unwanted${__ckpt_state[resized]} ]]
    }

    # --- Reading the line from history, the only place where bash shows it ---

    # Sets `line` to what was typed, unless that is unknown, and `unwanted` to its number if history should not have it.
    # Takes what __ckpt_continued says of it.
    __ckpt_read_line() {
        [[ -o history ]] || return 0
        local __ckpt_text
        # Without cmdhist, the newest entry is the mere tail of a command that has several rows.
        [[ ! $1 ]] || shopt -q cmdhist || return 0
        __ckpt_read_history
        # If all that history drops is repeats, its newest entry is right in any case.
        if [[ $1 == kept ]] || ! __ckpt_history_hides; then
            line=$__ckpt_text
        elif [[ ! $1 ]] && __ckpt_history_took_row; then
            line=$__ckpt_text
            __ckpt_history_wants "$line" || unwanted=$HISTCMD
        fi
    }

    # Sets __ckpt_text to the newest entry. The relay's scratch file saves a fork.
    __ckpt_read_history() {
        if __ckpt_has_relay && HISTTIMEFORMAT='' builtin history 1 >|"/proc/${__ckpt_state[relay]}/fd/5"; then
            IFS='' builtin read -r -d '' __ckpt_text <"/proc/${__ckpt_state[relay]}/fd/5"
        else
            __ckpt_text=$(HISTTIMEFORMAT='' builtin history 1)
        fi
        __ckpt_text=${__ckpt_text#*[0-9][ *] } __ckpt_text=${__ckpt_text%$'\n'}
    }

    __ckpt_history_hides() { [[ ${HISTIGNORE-} || ${HISTCONTROL-} == *ignore[sb]* ]]; }

    # `history -s` takes the place of a row that history has just added as an entry, and else adds one.
    # This is for a subshell, and leaves its history without that row.
    __ckpt_history_took_row() {
        ! __ckpt_is_writable HISTFILE || HISTFILE=''
        __ckpt_state[control]=${HISTCONTROL-} __ckpt_state[ignore]=${HISTIGNORE-}
        __ckpt_set_rules '' ''
        set -o history
        set -- "$HISTCMD"
        builtin history -s "probe $BASHPID"
        ((HISTCMD == $1)) && builtin history -d $(($1 - 1))
    }

    # Lets bash judge a line by the user's own rules. It follows __ckpt_history_took_row.
    __ckpt_history_wants() {
        __ckpt_set_rules "${__ckpt_state[control]//erasedups/}" "${__ckpt_state[ignore]}"
        set -- "$1" "$HISTCMD"
        builtin history -s -- "$1"
        ((HISTCMD > $2))
    }

    __ckpt_set_rules() {
        ! __ckpt_is_writable HISTCONTROL || HISTCONTROL=$1
        ! __ckpt_is_writable HISTIGNORE || HISTIGNORE=$2
    }

    # In PS2's subshell. By the end of a command, bash no longer says whether history took its first row.
    __ckpt_first_row() {
        set +aeu -- $?
        trap - DEBUG ERR RETURN
        if __ckpt_history_took_row; then echo kept; else echo dropped; fi
        return "$1"
    } 2>/dev/null

    __ckpt_is_writable() { [[ ! ${!1+set} || ${!1@a} != *r* ]]; }

    # --- Lines that history would drop for tidiness ---

    # Those would look just like lines that it drops as private. So history is made to take them, and __ckpt_tidy
    # deletes the extra entries. A pattern with `*` or `(` may be there to keep secrets, and stays in force.
    __ckpt_loosen_history() {
        [[ -o history ]] || return 0
        if [[ ${HISTSIZE-} == 0 ]] && __ckpt_is_writable HISTSIZE; then __ckpt_state[resized]=yes HISTSIZE=1; fi
        __ckpt_history_hides || return 0
        if [[ ${HISTCONTROL-} == *ignore[db]* ]]; then
            set -- "${HISTCONTROL//ignoreboth/ignorespace}"
            __ckpt_override HISTCONTROL "${1//ignoredups/}"
        fi
        [[ ${HISTIGNORE-} ]] || return 0
        set -- "$HISTIGNORE:" '' # what is left to look at, and what stays
        while [[ $1 ]]; do
            set -- "${1#*:}" "$2" "${1%%:*}"
            # The colons of `[[:space:]]` and `\:` do not end a pattern.
            while [[ $1 && ($3 == *\\ || $3 == *\[ || ($3 == *\[:* && ${3##*\[:} != *:*)) ]]; do
                set -- "${1#*:}" "$2" "$3:${1%%:*}"
            done
            # After `exit` there is no next prompt.
            if [[ $3 == *[*\(]* ]] || [[ ${__ckpt_state[deferring]} && (exit == $3 || logout == $3) ]]; then
                set -- "$1" "$2${2:+:}$3"
            fi
        done
        __ckpt_override HISTIGNORE "$2"
    }

    # Has bash act on another value than the one on show, since it ignores this second kind of assignment.
    # Where it does not, such a line is merely unknown.
    __ckpt_override() {
        __ckpt_is_writable "$1" || return 0
        local -n __ckpt_variable=$1
        set -- "$1=\$2" "$2" "${!1}"
        eval "$1"
        printf -v __ckpt_variable '%s' "$3"
    }

    # Takes the index of a line in __ckpt_begun.
    __ckpt_tidy() {
        set -- "$1" "${__ckpt_begun[$1]-}"
        [[ $2 == *[0-9] ]] || return 0
        builtin history -d "${2##*.}" || :
        __ckpt_begun[$1]=${2%.*}.
    }

    # The lines have run by now, and may have changed history. So this stops at an entry that is not its line's.
    __ckpt_tidy_late() {
        local +x __ckpt_at __ckpt_entries
        for ((__ckpt_at = __ckpt_state[lines]; __ckpt_at > 0; __ckpt_at--)); do
            set -- "${__ckpt_begun[__ckpt_at]-}"
            [[ $1 == *[0-9] ]] || continue
            [[ ${__ckpt_state[deferring]-} ]] || __ckpt_state[listening]='' # the trap is no longer ours
            set -- "${1%.*}" "${1##*.}"
            : "${__ckpt_entries:=$(HISTTIMEFORMAT='' builtin history $((2 * __ckpt_state[lines])))}"
            [[ $1 == cancel || " $__ckpt_entries"$'\n' == *[!0-9]"$2  ${1#*/./}"$'\n'* ]] || return 0
            __ckpt_tidy "$__ckpt_at"
        done
    }

    __ckpt_restore_size() {
        [[ ! ${__ckpt_state[resized]-} || ${HISTSIZE-} != 1 ]] || HISTSIZE=0
        __ckpt_state[resized]=''
    }

    # --- At the prompt ---

    # Takes the number of a line and its exit status. Fails if it was cancelled, or never begun.
    __ckpt_end() {
        set -- "$2" "${__ckpt_begun[$1]-}"
        [[ $2 == */./* ]] || return 1
        set -- "$1" "${2%%/./*}" "${2#*/./}"
        __ckpt_call "${3%.*}" end "$1" "$2" || :
    }

    # Takes the exit status, which it also returns, and a word if there may be a DEBUG trap.
    __ckpt_prompt() {
        __ckpt_end "${__ckpt_state[lines]-0}" "$1" || :
        __ckpt_tidy_late
        __ckpt_restore_size
        __ckpt_begun=() __ckpt_continued=() __ckpt_state[lines]=0
        __ckpt_start_relay
        if [[ ${__ckpt_state[interrupt]-} ]]; then
            eval "${__ckpt_state[interrupt]}"
            __ckpt_state[interrupt]=
        fi
        __ckpt_attach "$2"
        __ckpt_state[hooks]=${PROMPT_COMMAND[*]-} __ckpt_state[deferring]=$2
        [[ ${__ckpt_state[listening]} ]] || __ckpt_state[deferring]=yes
        __ckpt_loosen_history
        return "$1"
    }

    __ckpt_precmd() { { __ckpt_prompt $? debug || :; } 9>&2 2>/dev/null; }

    __ckpt_last_hook() {
        set -- "${__ckpt_state[status]}" "$1" "${__ckpt_state[hooks]+later}"
        __ckpt_prompt "$1" "$2" || :
        # A DEBUG trap that the rc file set after us has just taken this hook for the user's first command.
        # We go first from now on, and its own prompt hook runs once more to make it ready again.
        [[ $3 || ${PROMPT_COMMAND-} != "${__ckpt_state[first]}"* ]] ||
            eval "${PROMPT_COMMAND#"${__ckpt_state[first]}"}" 2>&9 || :
    }

    # Printing a trap fails when it has nowhere to go, which answers the question without a fork.
    __ckpt_is_trapped() { ! trap -p "$1" 1</dev/null 2>&1; }

    # --- Between PS0 and the line ---

    # PS0 can run nothing in the shell itself, except by a signal: bash runs a pending trap before any part of the line.
    __ckpt_listen() {
        __ckpt_state[listening]=${__ckpt_state[listening]-}
        __ckpt_is_trapped URG && return 0
        trap '{ __ckpt_signalled "$_"; } 9>&2 2>/dev/null' URG
        __ckpt_state[listening]=yes
    }

    __ckpt_signalled() {
        __ckpt_tidy "${__ckpt_state[lines]-0}"
        __ckpt_restore_size
        __ckpt_has_prompt_hook || __ckpt_attach debug
        [[ ${__ckpt_begun[${__ckpt_state[lines]-0}]-} == cancel* ]] || return 0
        if ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] < 502)); then
            # There, the interrupt below could end the shell. Too many arguments also make it drop the line.
            __ckpt_begun[__ckpt_state[lines]]=dropped.
            builtin shift 1 2
        fi
        __ckpt_state[interrupt]=$(trap -p INT) # the user's trap is back at the next prompt
        trap - INT
        : "$1"
        [[ $(builtin kill -INT $$) ]]
    }

    # --- Taking our place ---

    # Takes a word if there may be a DEBUG trap. Each prompt calls it again, since other tools rewrite these variables.
    __ckpt_attach() {
        __ckpt_listen
        if shopt -q promptvars; then
            # Last, and in backquotes: bash 5.2 garbles a trap that is pending while it parses a `$(...)`.
            [[ ${PS0=} == *"${__ckpt_state[ps0]}" ]] || PS0=${PS0/"${__ckpt_state[ps0]}"/}${__ckpt_state[ps0]}
            if [[ ${PS2-} != *"${__ckpt_state[ps2]}"* ]] && { __ckpt_history_hides || ! shopt -q cmdhist; }; then
                PS2+=${__ckpt_state[ps2]}
                builtin export -n PS2 # other shells would show it
            fi
        elif [[ ! ${__ckpt_state[warned]-} ]]; then
            [[ ! ${PS0-} ]] || PS0=${PS0/"${__ckpt_state[ps0]}"/}
            [[ ! ${PS2-} ]] || PS2=${PS2/"${__ckpt_state[ps2]}"/}
            __ckpt_state[warned]=yes
            echo "warning: git ckpt needs 'shopt -s promptvars'; commands in this shell are not recorded" >&9
        fi
        if [[ ${bash_preexec_imported-}${__bp_imported-} ]]; then
            __ckpt_leave_last_place
            [[ ${precmd_functions[*]-} == *__ckpt_precmd* ]] || precmd_functions+=(__ckpt_precmd)
        elif [[ ${PROMPT_COMMAND-} == *"${__ckpt_state[first]}"* ]]; then
            __ckpt_leave_last_place
        elif [[ $1 == maybe && ${__ckpt_state[hooks]+later} ]]; then
            # Another tool runs us from its own hook, where $? may be lost. We go before it once, and do not fight.
            __ckpt_leave_last_place
        elif [[ $1 ]] || ! __ckpt_has_prompt_array; then
            # A DEBUG trap takes whatever follows its own prompt hook for the user's command.
            __ckpt_leave_last_place
            PROMPT_COMMAND=${__ckpt_state[first]}${PROMPT_COMMAND:+$'\n'$PROMPT_COMMAND}
        else
            __ckpt_take_last_place
        fi
    }

    __ckpt_has_prompt_array() { ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] >= 501)); }

    # An element of its own leaves $? and PIPESTATUS to the others, and outlives `PROMPT_COMMAND=...`.
    __ckpt_take_last_place() {
        __ckpt_has_prompt_array && [[ ${PROMPT_COMMAND[*]-} != *"${__ckpt_state[last]}"* ]] || return 0
        PROMPT_COMMAND[0]=${PROMPT_COMMAND-} __ckpt_state[skip_last]=''
        PROMPT_COMMAND+=("${__ckpt_state[last]}")
    }

    __ckpt_leave_last_place() {
        __ckpt_state[skip_last]=/
        set -- "${!PROMPT_COMMAND[@]}"
        while (($#)); do
            [[ ${PROMPT_COMMAND[$1]} != "${__ckpt_state[last]}" ]] || unset "PROMPT_COMMAND[$1]"
            shift
        done
    }

    if [[ ${TERM_PROGRAM-} == vscode ]]; then
        # VS Code sets its DEBUG trap after the rc file. The last place is in case that file assigns PROMPT_COMMAND.
        __ckpt_attach debug 9>&2
        __ckpt_take_last_place
    else
        # Even beside a DEBUG trap, the last place comes first, for the same reason.
        __ckpt_attach '' 9>&2
    fi
fi
