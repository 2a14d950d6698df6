# Completion of `git ckpt` in fish.
#   git ckpt completion fish | source

function __git_ckpt_complete
    set -l words (commandline --current-process --cut-at-cursor --tokenize)
    set -l partial (commandline --current-token --cut-at-cursor)
    set -l at (contains --index -- ckpt $words; or echo 1)
    set -l places
    if set -l option (contains --index -- -C $words[1..$at])
        set places -C (string replace --regex '^~' $HOME -- $words[(math $option + 1)])
    end
    set --erase words[1..$at]
    for line in (command git $places ckpt completion -- $words "$partial" 2>/dev/null)
        if string match --quiet -- ':files*' $line
            __fish_complete_path "$partial"
        else
            printf '%s\n' $line
        end
    end
end

complete --command git-ckpt --no-files --arguments '(__git_ckpt_complete)'
complete --command git --condition 'commandline --current-process | string match --quiet --regex "^\s*\S+( -C \S+)? ckpt "' \
    --no-files --arguments '(__git_ckpt_complete)'
