# git ckpt: a checkpoint before and after each typed line. In ~/.config/fish/config.fish:
#
#     git ckpt init fish | source
#
# A fish_preexec handler cannot cancel a line, so Enter begins the entry. The handler covers the other ways to run one.
# Old versions parse all of this file, so it has no `&&` and no `$(...)`.

if not status is-interactive
    true
else if string match -qr '^([12]|3\.[012])\.' -- $version
    echo "warning: git ckpt needs fish 3.3 or later, and this is $version; commands here are not recorded" >&2
else
    set -g __ckpt_client @CLIENT@

    # `exit_status`, and the `directory` where the line began, are for an end.
    function __ckpt_call --argument-names line verb exit_status directory
        test -x $__ckpt_client[1]; or return 0
        test -n "$fish_private_mode"; and set line " $line" # the gate sees it, and the journal does not
        set -l options --session $fish_pid --status "$exit_status" --dir "$directory"
        if __ckpt_has_relay; and string match -qr '^[^\x00]{1,8000}\z' -- "$line"
            set -l call $__ckpt_relay.$__ckpt_lines.$verb
            begin
                printf '%s\0' '' verb=$verb call=$call "status=$exit_status" "dir=$directory" "path=$PATH" \
                    "context=$fish_pid:$HOME:$XDG_CONFIG_HOME:$XDG_STATE_HOME:$GIT_CKPT_DAEMON" \
                    "line=$line"\n >/proc/$__ckpt_relay/fd/3
                and while read --local --delimiter ' ' answered outcome
                    test $answered = $call; or continue # that call was interrupted
                    test $outcome = done; and return 0
                    set -a options --call $call --started $outcome
                    break
                end
            end </proc/$__ckpt_relay/fd/4
        end
        if test $verb = begin
            set -g __ckpt_said (printf '%s\n' "$line" | $__ckpt_client begin $options 2>&1)
        else
            printf '%s\n' "$line" | $__ckpt_client end $options
        end
    end

    # The relay is a process that makes the plain calls for us, so that a line need not start one.
    function __ckpt_has_relay
        test -e "/proc/$__ckpt_relay/exe"; or return
        # `test -ef` needs fish 3.6.
        contains -- (builtin realpath $__ckpt_client[1]) (builtin realpath /proc/$__ckpt_relay/exe 2>/dev/null)
    end

    function __ckpt_start_relay
        test "$__ckpt_relay" != none -a -x $__ckpt_client[1]; or return
        __ckpt_has_relay; and return
        set -g __ckpt_relay ($__ckpt_client relay --session $fish_pid 2>/dev/null)
        __ckpt_has_relay; or set -g __ckpt_relay none
    end

    # Fails if the line is refused, or on Ctrl-C. What the client says is kept until the cursor has left the line.
    function __ckpt_begin --argument-names line
        __ckpt_end ''
        set -g __ckpt_said
        set -g __ckpt_lines (math $__ckpt_lines + 1)
        __ckpt_call "$line" begin
        contains $status 77 130; and return 1
        set -g __ckpt_begun $PWD "$line"
        return 0
    end

    function __ckpt_end --argument-names exit_status
        set -q __ckpt_begun[1]; or return 0
        set -l begun $__ckpt_begun
        set -g __ckpt_begun
        __ckpt_call "$begun[2]" end "$exit_status" $begun[1]
    end

    function __ckpt_say
        set -q __ckpt_said[1]; and printf '%s\n' $__ckpt_said >&2
        set -g __ckpt_said
    end

    function __ckpt_preexec --on-event fish_preexec
        set -g __ckpt_at_prompt
        __ckpt_say
        test "$__ckpt_begun[2]" = "$argv[1]"; and return
        set -l begun (string trim --right -- "$__ckpt_begun[2]")
        set -l running (string trim --right -- "$argv[1]")
        test "$begun" = "$running"; and return
        __ckpt_is_command "$argv[1]"; or return
        if not __ckpt_begin "$argv[1]"
            set -a __ckpt_said 'warning: git ckpt cannot stop this line: in fish it can only stop one as Enter is pressed'
            set -g __ckpt_begun $PWD "$argv[1]" # it runs after all, and its end tells the journal so
        end
        __ckpt_say
    end

    function __ckpt_postexec --on-event fish_postexec
        __ckpt_end $status
    end

    # `read` has the same key bindings, and what is typed into it is no command.
    function __ckpt_read --on-event fish_read
        set -g __ckpt_at_prompt
        string match -qr '^3\.[34]\.' $version; and set -g __ckpt_prompt_is_reads # a fish_prompt event follows
    end

    # The arguments are what the key was bound to before.
    function __ckpt_enter
        set -l queued
        for action in $argv
            if test $action = execute; or contains -- $action (bind --function-names)
                set -a queued $action
            else
                eval $action
            end
        end
        if set -q __ckpt_at_prompt[1]
            and __ckpt_may_run
            and set -l line (commandline | string collect)
            and __ckpt_is_command "$line"
            and not __ckpt_is_continued "$line"
            and not __ckpt_begin "$line"
            echo >&2
            __ckpt_say
            # Fish 3 has no way to keep the refused line for the Up key.
            if not string match -q '3.*' $version; and string match -qr '^\S' -- "$line"
                builtin history append -- "$line"
            end
            commandline --replace ''
            set queued execute
        end
        set -q queued[1]; and commandline --function $queued
    end

    function __ckpt_preset_enter
        __ckpt_enter $argv
    end

    function __ckpt_is_command --argument-names line
        string match -qr '(?m)^\s*[^\s#]' -- "$line"
    end

    # Enter also picks a completion, and continues an unfinished command.
    function __ckpt_may_run
        not commandline --paging-mode
        and __ckpt_expand_abbreviation
        and __ckpt_is_finished
    end

    function __ckpt_is_finished
        if not string match -q '3.3.*' $version
            commandline --is-valid
            return
        end
        # Fish 3.3 can only ask another fish, which a line of plain words has no need of.
        set -l fish (status fish-path)
        not commandline | string match -qr '[^\w ./=:,@%+~*-]|\b(begin|for|function|if|switch|while)\b'
        or commandline | $fish --no-config --no-execute 2>/dev/null
    end

    # Enter after a backslash starts a new line.
    function __ckpt_is_continued --argument-names line
        string match -qr '\\\\' -- "$line"
        and string match -qr '(?<!\\\\)(\\\\\\\\)*\\\\$' -- (commandline --cut-at-cursor)[-1]
    end

    # Fails if the line will still change before it runs.
    function __ckpt_expand_abbreviation
        if not string match -q '3.*' $version
            commandline --function expand-abbr
            return 0
        end
        # Fish 3 would only queue that function, so a plain abbreviation is expanded here.
        set -l token (commandline --current-token)
        abbr --query -- "$token"; or return 0
        set -l before (commandline --current-process --cut-at-cursor --tokenize)
        for definition in (abbr --show)
            echo $definition | read --local --tokenize --list words
            test "$words[-2]" = "$token"; or continue
            string match -qr -- '^--(regex|function|set-cursor)' $words; and return 1
            if contains anywhere $words[..-3]; or not string match -qvr '^(and|or|not|if|while|begin|time)$' -- $before
                commandline --current-token --replace -- $words[-1]
            end
            return 0
        end
        return 1
    end

    # Wraps what a key does in one mode, be that the user's binding or the preset one.
    function __ckpt_bind --argument-names mode key
        set -l wrapper __ckpt_enter
        set -l binding (bind --user --mode $mode $key 2>/dev/null)
        string match -q '*__ckpt_enter*' -- "$binding"; and return
        if not set -q binding[1]; or string match -q '*__ckpt_preset_enter*' -- "$binding"
            bind --erase --mode $mode $key # the presets may have changed, as to vi's
            set wrapper __ckpt_preset_enter
            set binding (bind --preset --mode $mode $key 2>/dev/null); or return
        end
        string join \n -- $binding | read --local --null --tokenize --list words
        argparse preset user M/mode= m/sets-mode= -- $words[2..]; or return
        set -l actions (string match -rv '^\s*$' -- $argv[2..])
        # A key that is given over to editing, such as inserting a new line, runs nothing.
        set -l editing (bind --function-names | string match -v execute)
        for action in $actions
            contains -- $action $editing; and continue
            bind --mode $mode --sets-mode=$_flag_m $key "$wrapper "(string escape -- $actions | string join ' ')
            return
        end
    end

    # Bindings are set up after config.fish, and may change at any time.
    function __ckpt_prompt --on-event fish_prompt
        set --erase __ckpt_prompt_is_reads; and return
        set -g __ckpt_at_prompt yes
        __ckpt_end ''
        __ckpt_start_relay
        set -l bindings $fish_key_bindings (bind --user)
        test "$bindings" = "$__ckpt_bindings"; and return
        set -l keys \r \n
        string match -q '3.*' $version; or set keys enter ctrl-j ctrl-m ctrl-enter
        for mode in default insert replace
            for key in $keys
                __ckpt_bind $mode $key
            end
        end
        set -g __ckpt_bindings $fish_key_bindings (bind --user)
    end
end
